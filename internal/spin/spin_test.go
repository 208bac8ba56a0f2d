package spin

import (
	"slices"
	"testing"
	"time"
)

// roomy keeps the machine's other work from starting a rest, and gives the test one seat.
func roomy(t *testing.T) {
	wasCrowded, had := crowded, seats.Swap(1)
	crowded = false
	t.Cleanup(func() { crowded = wasCrowded; seats.Store(had) })
}

func TestNobodySpinsForAWhileAfterASlowYield(t *testing.T) {
	roomy(t)
	polls := func() bool {
		calls := 0
		return Until(func() bool { calls++; return calls == 2 })
	}
	for try, rested := 0, false; !rested; try++ { // a stalled test can miss a rest
		if giveWay(func() { time.Sleep(wholeTurn) }) || try == 10 {
			t.Fatal("the core was lost for a whole turn, and spinning went on")
		}
		rested = !polls()
	}
	for deadline := time.Now().Add(time.Minute); !polls(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the rest never ended")
		}
	}
}

func TestUntil(t *testing.T) {
	roomy(t)
	for _, tc := range []struct {
		name           string
		seats, readyAt int32
		want           bool
	}{
		{"ready at once needs no seat", 0, 1, true},
		{"no seat, no polling", 0, 2, false},
		{"polls from a seat", 1, 2, true},
		{"gives up", 1, -1, false},
	} {
		seats.Store(tc.seats)
		var calls int32
		if got := Until(func() bool { calls++; return calls == tc.readyAt }); got != tc.want {
			t.Errorf("%s: got %v", tc.name, got)
		}
		if seats.Load() != tc.seats {
			t.Errorf("%s: the seat was not given back", tc.name)
		}
	}
}

func TestRestsGrowOnlyWhileTurnsKeepBeingLost(t *testing.T) {
	var r *rest
	var lengths []time.Duration
	now := time.Now()
	for range 8 {
		r = r.next(now)
		lengths = append(lengths, r.length/time.Millisecond)
		now = now.Add(r.length + 4*wholeTurn)
	}
	if want := []time.Duration{1, 2, 4, 8, 16, 32, 64, 64}; !slices.Equal(lengths, want) {
		t.Errorf("on a busy core the rests were %d ms, want %d", lengths, want)
	}
	if got := r.next(now.Add(longestRest)).length; got != wholeTurn {
		t.Errorf("after a quiet spell the rest was %v, want %v", got, wholeTurn)
	}
}
