package submit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/devmem-go/devmem/core/internal/conn"
	"github.com/devmem-go/devmem/core/internal/errs"
	"github.com/devmem-go/devmem/core/internal/gate"
	"github.com/devmem-go/devmem/core/internal/memory"
	"github.com/devmem-go/devmem/internal/tally"
)

// A Stream is a handle to a queue on the latest connection that it has been used on. That of a
// graph's body never has another.
type Stream struct {
	current atomic.Pointer[Queue] // set under mu
	binding gate.Gate             // held to replace it

	mu      sync.Mutex // guards the following fields
	earlier tally.Sum  // of the queues before current
	unwatch func()     // of the stream's collection, once it has been bound again; or nil
	lost    lostWork
}

// lostWork is the work that a stream had unfinished when a connection ended. Every Sync
// gives its error, until one has done so and a command has been queued after that.
type lostWork struct {
	err  error // nil if there is none
	told bool
	at   uint64 // the current queue's count when it was told

	toldNext bool // a Sync has reported the loss of the current queue
}

func (l *lostWork) before() string {
	if isLostPeer(l.err) {
		return "a loss"
	}
	return "a recovery"
}

func (l *lostWork) expire(count uint64) {
	if l.told && count > l.at {
		l.err, l.told = nil, false
	}
}

// ErrNilStream is the error of a call on a nil stream.
var ErrNilStream = errs.Invalid("the stream is nil or a zero value")

func streamOf(q *Queue) *Stream {
	s := &Stream{binding: gate.New(1)}
	s.current.Store(q)
	return s
}

// NewStream makes a stream on c.
func (s *Scheduler) NewStream(ctx context.Context, c *conn.Conn, options StreamOptions) (*Stream, error) {
	q, err := s.NewQueue(ctx, c, options)
	if err != nil {
		return nil, err
	}
	return streamOf(q), nil
}

// Owner returns nil for a nil stream.
func (s *Stream) Owner() *memory.Owner {
	if s == nil {
		return nil
	}
	return s.current.Load().owner
}

// Queue returns the stream's queue on a connection that can serve a call under ctx. Its error names the call.
func (s *Stream) Queue(ctx context.Context, name string) (*Queue, error) {
	if s == nil {
		return nil, errs.In(name, ErrNilStream)
	}
	q := s.current.Load()
	if ctx != nil && !q.on.conn.Ended() && ctx.Err() == nil { // the usual case, as in Begin
		return q, nil
	}
	if err := q.on.conn.Ready(ctx); err != nil {
		return s.notReady(ctx, name, q, err)
	}
	return q, nil
}

func (s *Stream) notReady(ctx context.Context, name string, q *Queue, err error) (*Queue, error) {
	if c := q.on.conn.Current(); c != q.on.conn && q.recording == nil {
		if err = c.Ready(ctx); err == nil {
			q, err = s.rebind(ctx, c)
		}
	}
	if err != nil {
		return nil, s.Fail(name, err)
	}
	return q, nil
}

// rebind gives the stream a queue on c, unless it has one.
func (s *Stream) rebind(ctx context.Context, c *conn.Conn) (*Queue, error) {
	if err := s.binding.Enter(ctx); err != nil {
		return nil, err
	}
	defer s.binding.Leave()
	old := s.current.Load()
	if err := c.Err(); err != nil || old.on.conn == c {
		return old, err
	}
	if old.options.Transient {
		return nil, old.on.conn.Err()
	}
	if _, err := old.sender.End(); err != nil {
		return nil, err
	}
	q, err := old.on.newQueue(ctx, c, old.options, old.owner)
	if err != nil {
		return nil, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	end, err := old.sender.End()
	if err != nil { // it has been closed meanwhile
		_ = q.sender.Close() // that fails only on a closed device
		return nil, err
	}
	s.lost.expire(end.Count)
	if settled, err := end.Poll(); !settled || err != nil {
		s.lost = lostWork{err: old.on.conn.Loss(), told: s.lost.toldNext}
	} else {
		s.lost = lostWork{err: s.lost.err, told: s.lost.err != nil && (s.lost.told || s.lost.toldNext)}
	}
	s.earlier.Add(new(old.Transfers()))
	s.unwatch = memory.Watch(q.on.Memory, c, s, func() { _ = q.sender.Close() })
	s.current.Store(q)
	return q, nil
}

// Sync waits for all the commands that were queued before the call.
func (s *Stream) Sync(ctx context.Context) error {
	const name = "sync"
	if err := s.outsideBody(name); err != nil {
		return err
	}
	if ctx == nil {
		return errs.In(name, errs.ErrNilContext)
	}
	q := s.current.Load()
	if c := q.on.conn.Current(); c != q.on.conn && c.Err() == nil {
		var err error
		if q, err = s.rebind(ctx, c); err != nil {
			return errs.In(name, err)
		}
	}
	defer q.on.conn.Trace().Begin(name).Of(q.options.Label, 0).End()
	end, failed := Event{on: q.on}, q.sender.Line.Failed()
	if q.order != nil {
		q.on.locked(func() { end.stamp = q.order.Now() })
	}
	var err error
	if end.point, err = q.sender.End(); err == nil {
		err = end.wait(ctx)
	} else if s.current.Load() != q { // it has been renewed, and not closed
		return s.Sync(ctx)
	}
	if err == nil {
		err = q.on.conn.Explain(failed)
	}
	if q.rebound || err != nil {
		err = s.report(q, end.point.Count, err)
		if lost := lostPeerOf(q); lost != nil && isLostPeer(err) { // the stream may have met more than one
			s.renew(ctx, q, lost, true)
		}
	}
	return errs.In(name, err)
}

// report returns what a Sync gives, whose wait for count commands of q has given err.
func (s *Stream) report(q *Queue, count uint64, err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch l := &s.lost; {
	case s.current.Load() != q: // and what it may have lost before is no longer known
		return cmp.Or(err, q.on.conn.Err(), s.lost.err)
	case err != nil:
		if loss := q.on.conn.Loss(); loss != nil && errors.Is(err, loss) {
			l.toldNext = true
		}
	default:
		if l.expire(count); l.err != nil {
			if !l.told {
				now, _ := q.sender.End() // a closed stream has no later Sync
				l.told, l.at = true, now.Count
			}
			return fmt.Errorf("work that was queued before %s never finished: %w", l.before(), l.err)
		}
	}
	return err
}

// Transfers returns the counts of the stream's commands.
func (s *Stream) Transfers() tally.Sum {
	s.mu.Lock()
	defer s.mu.Unlock()
	sum := s.current.Load().Transfers()
	sum.Add(&s.earlier)
	return sum
}

// Close returns at once, and queued work finishes.
func (s *Stream) Close() error {
	if err := s.outsideBody("close"); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unwatch != nil {
		s.unwatch()
	}
	return errs.In("close", s.current.Load().sender.Close())
}

// outsideBody refuses a call on a nil stream, and one that has no place in a graph's body.
func (s *Stream) outsideBody(name string) error {
	if s == nil {
		return errs.In(name, ErrNilStream)
	}
	q := s.current.Load()
	if q.recording == nil {
		return nil
	}
	return q.Fail(name, cmp.Or(q.sender.Check(new(memory.Work)), errs.Invalid("not allowed in the body of a graph")))
}

// Fail is that of the stream's queue.
func (s *Stream) Fail(name string, err error) error { return s.current.Load().Fail(name, err) }
