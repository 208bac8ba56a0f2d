package client

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/devmem-go/devmem/internal/spin"
	"github.com/devmem-go/devmem/plugins/internal/pb"
)

// recheckTime is how often a sleeper looks for itself, since a stray write to the
// ring's header can silence the bell.
const recheckTime = 250 * time.Millisecond

func (s *stream) Reached() (uint64, error) {
	least, _ := s.done.Reached()
	count, stopped := s.ring.Progress()
	known, err := s.done.Reached()
	if err != nil || least <= count && count <= known && !stopped {
		return known, err
	}
	if flushed := s.flushed.Load(); count < least || count > flushed {
		s.device.distrust(fmt.Errorf("it counts %d commands on a stream that has had %d and finished %d", count, flushed, least))
		return s.done.Reached()
	}
	s.done.Advance(count)
	if stopped {
		s.readCause()
	}
	return s.done.Reached()
}

// readCause stops the stream for the reason that the plugin gives.
func (s *stream) readCause() {
	encoded := s.ring.Cause()
	if _, err := s.done.Reached(); err != nil {
		return // the ring may have been closed under the read
	}
	var cause pb.Error
	if err := proto.Unmarshal(encoded, &cause); err != nil {
		s.device.distrust(fmt.Errorf("it stopped a stream for an unreadable cause: %w", err))
	} else {
		s.done.Stop(s.device.adopt(cause.Err()))
	}
}

// stop makes the plugin's last word on the count final.
func (s *stream) stop(cause error) {
	if count, _ := s.ring.Progress(); count <= s.flushed.Load() {
		s.done.Advance(count)
	}
	s.done.Stop(cause)
}

// Wait spins, and then sleeps. Waking is slow, so if commands finished during the spin it
// wakes half a spin's worth of them early, and spins again. If too few did, it dozes first.
func (s *stream) Wait(ctx context.Context, n uint64) error {
	var reached uint64
	over := func() bool {
		var err error
		reached, err = s.Reached()
		return reached >= n || err != nil || ctx.Err() != nil
	}
	for !over() {
		before, start := reached, time.Now()
		if spin.Until(over) {
			break
		}
		early := n - min((reached-before)/2, n)
		if spun := time.Since(start) >= spin.Budget; spun && early == n && spin.Doze(over) {
			break
		}
		if early > reached {
			s.askForBell(early)
			_ = s.done.Wait(ctx, early) // over sees the same error
		}
	}
	return s.done.Wait(ctx, n)
}

// askForBell makes sure that the bell rings by count n, and by the count of
// everyone who already sleeps. One sleeper costs one ring; with several, those
// after the first are served by a ring at every step.
func (s *stream) askForBell(n uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		reached, err := s.Reached()
		if err != nil {
			return
		}
		want := s.want
		if want <= reached {
			if want = math.MaxUint64; s.furthest > reached {
				want = reached + 1
			}
		}
		if n > reached {
			want, s.furthest = min(want, n), max(s.furthest, n)
		}
		if s.furthest > reached && !s.checking {
			s.checking = true
			s.timer.Reset(recheckTime)
		}
		if want == s.want {
			return // the count was read after the request, and is short of it
		}
		s.want = want
		s.ring.WantCount(want)
	}
}

// recheck stands in for the bell, on both sides, while a count that someone has
// slept for is outstanding.
func (s *stream) recheck() {
	s.mu.Lock()
	s.checking = false
	s.mu.Unlock()
	s.ring.Nudge()
	s.askForBell(0)
}

// listen wakes the stream's sleepers, until one end of the ring is closed.
func (s *stream) listen() {
	for s.ring.Listen() == nil {
		s.askForBell(0)
		select {
		case s.rung <- struct{}{}:
		default:
		}
	}
	s.device.mu.Lock()
	_, open := s.device.streams[s]
	s.device.mu.Unlock()
	if open {
		s.device.broken(errors.New("it closed the bell of an open stream"))
	}
}
