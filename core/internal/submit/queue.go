package submit

import (
	"cmp"
	"context"
	"errors"

	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/core/internal/conn"
	"github.com/devmem-go/devmem/core/internal/errs"
	"github.com/devmem-go/devmem/core/internal/gate"
	"github.com/devmem-go/devmem/core/internal/memory"
	"github.com/devmem-go/devmem/core/internal/order"
	"github.com/devmem-go/devmem/core/internal/timeline"
	"github.com/devmem-go/devmem/internal/tally"
)

// A Queue is a stream on one connection: the caller's, a lane of the blocking transfers, or that of a graph's body.
type Queue struct {
	on        *session
	options   StreamOptions
	owner     *memory.Owner
	id        uint64 // as the backend knows it
	rebound   bool   // its stream has had an earlier one
	sender    *memory.Sender
	recording *recording    // of a graph's body, whose sender has no line
	order     *order.Stream // nil unless order is checked
	watch     *conn.Watch   // nil without a watchdog
	prompt    promptStream  // the backend's stream, if it is one and no command needs checks, declarations or a watch

	// The gate admits one call at a time. A full queue blocks its holder alone.
	gate   gate.Lock
	op     Op
	stream submitter        // the backend's, or backlog while that is in use
	unsent []driver.Command // that have their counts, and that the backend has not taken
	track  *track           // nil until it is traced

	backlog *backlog // nil until the queue has waited for another device

	_ [64]byte // keeps the next queue off these cache lines
}

// StreamOptions describe a stream.
type StreamOptions struct {
	Label     string
	Priority  int  // not negative
	Lane      bool // it serves blocking transfers, whose callers see to order
	Transient bool // it is never bound to another connection
}

func unboundQueue(on *session, options StreamOptions, owner *memory.Owner) *Queue {
	q := &Queue{on: on, options: options, owner: owner}
	q.op.init(q)
	q.gate.Init()
	return q
}

// NewQueue makes a queue on c.
func (s *Scheduler) NewQueue(ctx context.Context, c *conn.Conn, options StreamOptions) (*Queue, error) {
	return s.newQueue(ctx, c, options, nil)
}

// newQueue takes the owner of the queue that it replaces, if any.
func (s *Scheduler) newQueue(ctx context.Context, c *conn.Conn, options StreamOptions, owner *memory.Owner) (*Queue, error) {
	id := s.streamIDs.Add(1)
	q := unboundQueue(s.on(c), options, cmp.Or(owner, &memory.Owner{Name: errs.Named("stream", options.Label), ID: id}))
	q.id, q.rebound = id, owner != nil
	if streams := q.on.streams; !options.Lane && !streams.Try() {
		if err := s.Memory.Sweep(ctx); err != nil {
			return nil, c.Explain(err)
		}
		if !streams.Try() {
			return nil, c.Explain(driver.Errorf(driver.ErrOutOfMemory, "the device has its limit of %d streams, open or still at work", maxStreams))
		}
	}
	if err := q.bind(ctx); err != nil {
		q.leaveStreams()
		return nil, c.Explain(err)
	}
	return q, nil
}

// bind gives the queue a stream of the backend's.
func (q *Queue) bind(ctx context.Context) error {
	on, c, o := q.on, q.on.conn, q.options
	stream, err := c.Driver.NewStream(ctx, driver.StreamRequest{ID: q.id, Label: errs.Clip(o.Label), Priority: min(o.Priority, c.Info.Limits.MaxPriority)})
	if err != nil {
		return err
	}
	name := q.owner.Name
	q.stream = stream
	q.sender = on.Memory.NewSender(c, stream, q.owner, errs.Closed("%s is closed", name), func() error {
		on.forget(q)
		q.watch.Close()
		defer q.leaveStreams()
		return stream.Close()
	})
	if q.sender.Private = o.Lane; o.Lane {
		q.watch = c.Watch(q.sender.Line, q.id, "a blocking transfer stood still")
	} else {
		q.watch = c.Watch(q.sender.Line, q.id, "a command on "+name+" ran")
	}
	if !o.Lane && !on.checks && !on.declares && q.watch == nil {
		q.prompt, _ = stream.(promptStream)
	}

	on.mu.Lock()
	defer on.mu.Unlock()
	if err := c.Err(); err != nil { // a recovery may have forgotten the queues
		return err
	}
	on.queues[q] = struct{}{}
	if on.checks && !o.Lane {
		on.checked++
		q.order = order.NewStream(on.checked, o.Label)
		q.order.Over = func() bool { return c.Retired() || c.Device().Closed() }
	}
	return nil
}

func (q *Queue) leaveStreams() {
	if !q.options.Lane {
		q.on.streams.Leave()
	}
}

// Conn returns the connection that the queue is bound to.
func (q *Queue) Conn() *conn.Conn { return q.on.conn }

// Sender returns the queue as package memory knows it.
func (q *Queue) Sender() *memory.Sender { return q.sender }

// Records reports whether the queue is that of a graph's body.
func (q *Queue) Records() bool { return q.recording != nil }

// Transfers returns the counts of the queue's commands.
func (q *Queue) Transfers() tally.Sum { return q.sender.Transfers() }

// Run queues a command that touches nothing that core knows of, and a record. If it fails it
// has queued nothing.
func (q *Queue) Run(ctx context.Context, cmd *driver.Command) (timeline.Point, error) {
	if err := ctx.Err(); err != nil {
		return timeline.Point{}, err
	}
	if err := q.gate.Enter(ctx); err != nil {
		return timeline.Point{}, err
	}
	defer q.leave()
	op := &q.op
	op.reset(nil)
	*memory.Extend(&op.commands) = *cmd
	op.add(driver.OpRecord)
	var end Event
	err := q.submit(ctx, op, &op.batch, &end)
	return end.point, err
}

// Close is for a lane. It returns at once, and queued work finishes.
func (q *Queue) Close() error { return q.sender.Close() }

// Fail names the call in its error, which also spoils a recording.
func (q *Queue) Fail(name string, err error) error {
	err = errs.In(name, err)
	if q.recording != nil && !errors.Is(err, errBodyEnded) {
		q.recording.err.CompareAndSwap(nil, new(err))
	}
	return err
}
