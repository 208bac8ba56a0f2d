package spin

import (
	"slices"
	"testing"
	"time"
)

// host gives the test one seat, on a crowded host that yields with y, or on a roomy one if y is nil.
func host(t *testing.T, y func()) {
	wasCrowded, had := crowded, seats.Swap(1)
	crowded, yield = y != nil, y
	t.Cleanup(func() {
		crowded, yield = wasCrowded, yieldThread
		seats.Store(had)
		lastRest.Store(nil)
		for deadline := time.Now().Add(time.Minute); resting.Load(); time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("the rest never ended")
			}
		}
	})
}

func TestNobodySpinsForAWhileAfterASlowYield(t *testing.T) {
	yields := 0
	host(t, func() { yields++; time.Sleep(wholeTurn) })
	for try, rested := 0, false; !rested; try++ { // a stalled test can miss a rest
		if try == 10 {
			t.Fatal("the core was lost for a whole turn, and spinning went on")
		}
		For(time.Second, func() bool { return false })
		before := yields
		For(time.Second, func() bool { return false })
		rested = before > 0 && yields == before
	}
	if lastRest.Load() == nil {
		t.Error("the next rest will not know of this one")
	}
}

func TestUntil(t *testing.T) {
	host(t, nil)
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
		r = r.next(now, now.Add(2*quietSpell)) // a long turn is no quiet spell
		lengths = append(lengths, r.length/time.Millisecond)
		now = r.start.Add(r.length + wholeTurn)
	}
	if want := []time.Duration{1, 2, 4, 8, 16, 32, 64, 64}; !slices.Equal(lengths, want) {
		t.Errorf("on a busy core the rests were %d ms, want %d", lengths, want)
	}
	now = now.Add(quietSpell)
	if got := r.next(now, now).length; got != wholeTurn {
		t.Errorf("after a quiet spell the rest was %v, want %v", got, wholeTurn)
	}
}
