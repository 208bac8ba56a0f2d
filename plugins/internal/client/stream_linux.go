package client

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/internal/spin"
	"github.com/devmem-go/devmem/plugins/internal/pb"
	"github.com/devmem-go/devmem/plugins/internal/ring"
)

// A stream writes commands to a ring. It is its own Event.
type stream struct {
	remote
	hostID uint64 // its StreamRequest.ID
	ring   *ring.Producer
	done   driver.Counter // the plugin's count, once checked; sleepers wait on it
	rung   chan struct{}  // tells Submit of the bell

	mu       sync.Mutex  // guards the next four fields, and the ring's WantCount
	want     uint64      // the count at which the plugin is to ring
	furthest uint64      // the highest count that anyone has slept for
	checking bool        // recheck is due
	timer    *time.Timer // calls recheck

	_       [64]byte      // keeps Submit off the lines that pollers read
	written uint64        // commands in the ring, flushed or not
	flushed atomic.Uint64 // commands that the plugin may have seen
	_       [64]byte      // and off those of the next stream
}

func (d *device) NewStream(ctx context.Context, req driver.StreamRequest) (driver.Stream, error) {
	producer, farBell, err := ring.NewProducer()
	if err != nil {
		return nil, exhausted("making a stream's ring", err)
	}
	defer farBell.Close()

	s := &stream{remote: d.newRemote(), hostID: req.ID, ring: producer, rung: make(chan struct{}, 1)}
	s.timer = time.AfterFunc(time.Hour, s.recheck)
	s.timer.Stop()
	request := &pb.StreamRequest{Handle: s.id(), Priority: int64(req.Priority), RingBytes: ring.Bytes, Label: []byte(req.Label), Id: req.ID}
	if _, err = create(ctx, s.remote, d.rpc.NewStream, request, producer.Memory(), farBell); err == nil {
		d.mu.Lock()
		if err = d.err(); err == nil {
			d.streams[s] = struct{}{}
		}
		d.mu.Unlock()
	}
	if err != nil {
		_ = producer.Close()
		return nil, err
	}
	go s.listen()
	return s, nil
}

func (s *stream) Submit(ctx context.Context, cmds []driver.Command) (taken int, err error) {
	if err := s.device.err(); err != nil {
		return 0, err
	}
	defer s.flush()
	var record []byte
	for i := range cmds {
		if s.ring.Put(&cmds[i]) {
			s.written++
			continue
		}
		if record, err = ring.Append(record[:0], &cmds[i]); err != nil {
			return i, err
		}
		if !s.fits(len(record)) {
			if err := s.awaitRoom(ctx, len(record)); err != nil {
				return i, err
			}
			if !s.fits(len(record)) {
				break // the stream has stopped, and drops the rest
			}
		}
		s.ring.Write(record)
		s.written++
	}
	return len(cmds), nil
}

// TakesAtOnce tells core whether a Submit of cmds would take them without waiting. Any point may be waited
// for ahead of its Submit, on either side, and a closed ring can still be written.
func (s *stream) TakesAtOnce(cmds []driver.Command) bool { return s.ring.HasRoom(cmds) }

func (s *stream) flush() {
	ring.StoreRelease(&s.flushed, s.written)
	s.ring.Flush()
}

func (s *stream) fits(n int) bool {
	ok, err := s.ring.Fits(n)
	if err != nil {
		s.device.distrust(err)
	}
	return ok
}

// awaitRoom returns nil once n bytes fit or the stream has stopped.
func (s *stream) awaitRoom(ctx context.Context, n int) error {
	s.flush()
	ready := func() bool {
		_, stopped := s.Reached()
		return stopped != nil || s.fits(n)
	}
	if !spin.Until(ready) {
		for s.ring.WantRoom(n); !ready(); {
			select {
			case <-s.rung:
			case <-time.After(recheckTime):
				s.flush()
				s.ring.Nudge()
			case <-s.device.ctx.Done():
				return s.device.err()
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return s.device.err()
}

// Submitting tells core's watchdog whether the Submit of the plugin's backend has command n, and has not returned.
func (s *stream) Submitting(n uint64) bool {
	first := s.ring.Submitting()
	return first != 0 && first <= n
}

func (s *stream) Event() driver.Event { return s }

func (s *stream) Close() error {
	d := s.device
	d.mu.Lock()
	_, open := d.streams[s]
	delete(d.streams, s)
	d.mu.Unlock()
	if !open {
		return nil
	}
	defer s.detach(driver.Errorf(driver.ErrClosed, "the stream is closed"))
	return s.remote.Close()
}

// detach stops the stream before it gives up the ring, so that whoever reads
// the zeros left there ignores them.
func (s *stream) detach(cause error) {
	s.stop(cause)
	s.timer.Stop()
	_ = s.ring.Close()
}
