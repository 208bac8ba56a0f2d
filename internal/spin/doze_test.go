package spin

import (
	"runtime"
	"testing"
)

func processors(t *testing.T, n int) {
	had := runtime.GOMAXPROCS(n)
	t.Cleanup(func() { runtime.GOMAXPROCS(had) })
}

func TestAQuarterOfTheProcessorsDozeAndAtMostFour(t *testing.T) {
	for _, tc := range []struct{ processors, want int }{{3, 0}, {4, 1}, {32, 4}, {9, 2}} {
		processors(t, tc.processors)
		got := 0
		var another func() bool
		another = func() bool { got++; return got < 10 && WithCot(another) }
		if WithCot(another); got != tc.want {
			t.Errorf("%d of %d dozed at once, want %d", got, tc.processors, tc.want)
		}
	}
}

func TestDozeEndsWhenReadyOrByItself(t *testing.T) {
	processors(t, 4)
	if !Doze(func() bool { return true }) {
		t.Error("it missed that it was ready")
	}
	polls := 0
	if Doze(func() bool { polls++; return false }) || polls > int(DozeTime/pollNap)+1 {
		t.Errorf("it was ready, or did not nap between its %d polls", polls)
	}
}
