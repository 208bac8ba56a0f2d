package cuda

import (
	"sync"

	"github.com/devmem-go/devmem/core/driver"
)

// activity knows whether any stream may be running a kernel of the caller's, or about to.
type activity struct {
	mu      sync.Mutex           // guards streams, and stores to their listed
	streams map[*stream]struct{} // every one that may be, and some that have finished
}

// note is called before a batch is queued on s.
func (a *activity) note(s *stream, batch []driver.Command) {
	last := len(batch)
	for ; last > 0; last-- {
		if op := batch[last-1].Op; op == driver.OpLaunch || op == driver.OpReplay || op == driver.OpWait {
			break
		}
	}
	if last == 0 {
		return
	}
	if s.computesUntil.Store(s.count + uint64(last)); s.listed.Load() {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.streams == nil {
		a.streams = map[*stream]struct{}{}
	}
	s.listed.Store(true)
	a.streams[s] = struct{}{}
}

// quiet reports whether every such command has finished.
func (a *activity) quiet() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for s := range a.streams {
		s.listed.Store(false) // first, so that a note either sees this or is seen
		if reached, err := s.event.Reached(); err == nil && reached < s.computesUntil.Load() {
			s.listed.Store(true)
			return false
		}
		delete(a.streams, s)
	}
	return true
}

func (a *activity) forget(s *stream) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.streams, s)
}
