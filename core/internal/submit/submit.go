package submit

import (
	"context"
	"errors"
	"slices"

	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/core/internal/errs"
	"github.com/devmem-go/devmem/core/internal/memory"
	"github.com/devmem-go/devmem/core/internal/order"
	"github.com/devmem-go/devmem/core/internal/timeline"
	"github.com/devmem-go/devmem/internal/tally"
)

// A Caller is a stream under a context.
type Caller struct {
	Stream *Stream
	Ctx    context.Context
	Scope  *tally.Counter // of Ctx
}

func (c *Caller) stream() *Stream {
	if c == nil {
		return nil
	}
	return c.Stream
}

// Begin enters the gate of the stream's queue and returns an empty operation, to be handed to Finish.
func (c *Caller) Begin(call *order.Call) (*Op, error) {
	if c != nil && c.Stream != nil && c.Ctx != nil { // the usual case, with no calls but the context's
		if q := c.Stream.current.Load(); !q.on.conn.Ended() && c.Ctx.Err() == nil && q.gate.Try() {
			q.op.reset(call)
			return &q.op, nil
		}
	}
	if c == nil {
		return nil, errs.In(call.Verb, ErrNilStream)
	}
	q, err := c.Stream.Queue(c.Ctx, call.Verb)
	if err != nil {
		return nil, err
	}
	return q.begin(c.Ctx, call)
}

func (q *Queue) begin(ctx context.Context, call *order.Call) (*Op, error) {
	if err := q.gate.Enter(ctx); err != nil {
		return nil, q.Fail(call.Verb, err)
	}
	q.op.reset(call)
	return &q.op, nil
}

// Finish submits or records op, unless building it gave err, and leaves the gate. Or else it
// binds what op names, and has the call start again.
func (c *Caller) Finish(op *Op, err error) (again bool, _ error) {
	var end Event
	q := op.queue
	if err = c.finish(op, err, &end); err != nil {
		return c.retry(q, err)
	}
	return false, nil
}

// finish also sets end to the point at which op is over. It does so in place, since
// returning so large a value slows every command.
func (c *Caller) finish(op *Op, err error, end *Event) error {
	q := op.queue
	defer q.leave()
	if op.Unbound && err == nil {
		err = op.unbound()
	}
	if err == nil && op.kernel != nil {
		if op.flag.err != nil {
			var slot *memory.Allocation
			if slot, err = op.addFlag(c.Ctx); slot != nil {
				defer slot.Abandon()
			}
		}
		op.commands[0].Launch.Refs = op.refs
	}
	switch {
	case err != nil:
	case q.recording != nil:
		err = q.recording.add(op)
	default:
		if op.needsRecord(q.watch != nil) {
			op.endInRecord()
		}
		if q.order != nil && op.isUse() {
			depth := order.Near
			if op.kernel != nil && op.kernel.Info.Function {
				depth = order.Far
			}
			op.stack.Capture(depth)
		}
		if op.scope = c.Scope; op.graph == nil {
			err = q.submit(c.Ctx, op, &op.batch, end)
		} else {
			err = q.replay(c.Ctx, op, end)
		}
	}
	if err != nil {
		return op.fail(err)
	}
	return nil
}

func (op *Op) fail(err error) error {
	if x, ok := errors.AsType[*crossing](err); ok {
		return x
	}
	if errors.Is(err, memory.ErrUnbound) { // something sleeps
		err = op.unbound()
	}
	if u, ok := errors.AsType[*unbound](err); ok {
		u.name = op.describe()
		return u
	}
	return op.queue.Fail(op.describe(), err)
}

// submit is the path of every command. The batch is that of op, or of the graph that it replays.
func (q *Queue) submit(ctx context.Context, op *Op, b *batch, end *Event) error {
	if len(b.commands) == 0 {
		return q.sender.Check(&b.Work)
	}
	if n := uint64(len(b.commands)); q.isSureToTake(b) && q.sender.AdmitAndCommit(&b.Work, n, op.flight()) {
		if _, err := q.stream.Submit(ctx, b.commands); err != nil {
			q.on.conn.Lose(err) // the call has counted, so it is one of those that the loss cuts short
		}
		q.sent(op, b, n, end)
		return nil
	}
	for {
		fence, err := q.sender.Admit(&b.Work, op.flight())
		switch {
		case err != nil:
			return err
		case fence.Line != nil:
			// Work that has failed is over too, and Admit finds what it left unwritten.
			if err = q.follow(ctx, fence); err != nil && !errors.Is(err, ctx.Err()) && fence.Settled() {
				err = nil
			}
		case q.on.declares && q.undeclared(b):
			err = q.declare(ctx)
		default:
			return q.sendInOrder(ctx, op, b, end)
		}
		if err == nil && len(q.unsent) > 0 { // nothing may overtake that
			if err = ctx.Err(); err == nil {
				err = q.on.conn.Explain(q.sendRest(ctx))
			}
		}
		if err != nil {
			return err
		}
	}
}

// A promptStream can promise to take commands, as a plugin's can while its ring has room. They can
// then be noted before they are sent, which takes the manager's lock once and not twice.
type promptStream interface {
	// TakesAtOnce reports whether the next Submit, if it is of cmds, will take them all without waiting, unless
	// the device ends. If so, their points may be waited for, and the stream closed, before that Submit.
	TakesAtOnce(cmds []driver.Command) bool
}

// isSureToTake reports whether the backend will take b, with nothing to do between its admission and its commit.
func (q *Queue) isSureToTake(b *batch) bool {
	return q.prompt != nil && q.backlog == nil && len(b.flags) == 0 && !b.irrevocable && q.on.conn.Trace() == nil && q.prompt.TakesAtOnce(b.commands)
}

// follow makes the stream's later commands follow p. If p has already failed, it
// returns that error and queues nothing.
func (q *Queue) follow(ctx context.Context, p timeline.Point) error {
	_, foreign := p.Line.Stream.(*foreignWork)
	held := foreign || p.Held() || p.Line.Failed() != nil // the backend may not know of that failure
	if !held {
		if err := p.WaitTaken(ctx); err != nil {
			return q.on.conn.Explain(err)
		}
	}
	b := &q.op.prelude
	b.reset()
	b.After = p
	if admitted, err := q.sender.AdmitWait(&b.Work); !admitted {
		return err
	}
	b.add(driver.OpWait).After = driver.Point{Stream: p.Line.Stream, Count: p.Count}
	if q.watch != nil {
		b.endInRecord()
	}
	if held {
		defer q.holdNext(driver.OpWait, heldWait(p, foreign))()
	}
	n, err := q.send(ctx, b)
	q.sender.Commit(n, nil)
	return err
}

// sendInOrder checks the order of an admitted batch, if that is on, and sends and commits it.
func (q *Queue) sendInOrder(ctx context.Context, op *Op, b *batch, end *Event) error {
	if q.order != nil {
		if err := q.propose(op, b, &end.stamp); err != nil {
			q.sender.Commit(0, nil)
			return err
		}
	}
	var n uint64
	var err error
	if trace := q.on.conn.Trace(); trace == nil || q.options.Lane {
		n, err = q.send(ctx, b)
	} else {
		n, err = q.sendTraced(ctx, trace, op, b, end)
	}
	if q.order != nil {
		q.settle(op, b, end.stamp, n > 0)
	}
	q.sender.Commit(n, op.flight())
	q.sent(op, b, n, end)
	return err
}

// sent follows the commit of n commands.
func (q *Queue) sent(op *Op, b *batch, n uint64, end *Event) {
	if op.scope != nil && n > 0 && (b.Bytes > 0 || b.Transfers != nil) {
		var sum tally.Sum
		b.CountIn(&sum)
		op.scope.Add(&sum)
	}
	end.on, end.point = q.on, timeline.Point{Line: q.sender.Line, Count: q.sender.Issued()}
}

// send hands the backend an admitted batch, and returns how many commands to commit. It may
// block for room in the backend's queue.
//
// Once the backend has taken one command, the batch counts. If the context ends then, or only
// what marks its end is refused, the rest is left unsent for now, and the call succeeds. Any other refusal fails
// the stream, since the work is half done.
func (q *Queue) send(ctx context.Context, b *batch) (n uint64, err error) {
	for _, f := range b.flags {
		f.word.Load().arm()
	}
	if q.watch != nil {
		q.watch.Sending(b.prepared)
	}
	line, before := q.sender.Line, q.sender.Issued()
	var taken int
	if b.irrevocable {
		taken, err = q.handBehindFlags(ctx, b.commands)
	} else {
		taken, err = q.hand(ctx, b.commands)
	}
	if n = uint64(taken); err != nil {
		switch rest := b.commands[taken:]; {
		case taken == 0:
			err = q.on.conn.Explain(err)
		case errors.Is(err, ctx.Err()) || !slices.ContainsFunc(rest, isWork):
			line.MarkUnsent(before + n)
			q.unsent, n, err = rest, uint64(len(b.commands)), nil
		default:
			refusal := q.on.conn.Explain(err)
			line.AddCheck(before+n, func() error { return refusal })
			line.Fail(refusal)
			err = refusal
		}
	}
	for _, f := range b.flags {
		if word := f.word.Load(); n > 0 {
			line.AddFlag(before+n, word.disarm)
		} else {
			_ = word.disarm() // the kernel that would set it never ran
		}
	}
	if q.watch != nil {
		q.watch.Sent(before+n, b.After)
	}
	return n, err
}

func isWork(c driver.Command) bool { return c.Op != driver.OpRecord && c.Op != driver.OpTimestamp }

// hand calls the backend once. It returns an error unless all the commands were taken.
func (q *Queue) hand(ctx context.Context, commands []driver.Command) (taken int, err error) {
	taken, err = q.stream.Submit(ctx, commands)
	switch {
	case taken >= len(commands):
		return len(commands), nil
	case err == nil:
		err = errTookFewer(taken, len(commands))
	}
	return max(taken, 0), err
}

func errTookFewer(taken, of int) error {
	return driver.Errorf(driver.ErrDeviceLost, "device lost: the backend took %d of %d commands and gave no error", taken, of)
}

// sendRest hands the backend what is unsent, or as much as it takes.
func (q *Queue) sendRest(ctx context.Context) error {
	taken, err := q.hand(ctx, q.unsent)
	if q.unsent = q.unsent[taken:]; err == nil {
		q.unsent = nil
		q.sender.Line.MarkSent(nil)
	}
	return err
}

// leave opens the gate, once what is unsent has been taken.
func (q *Queue) leave() {
	if len(q.unsent) == 0 {
		q.op.shrink()
		q.gate.Leave()
		return
	}
	go func() {
		c := q.on.conn
		if err := q.sendRest(c.Life); err != nil {
			c.Lose(err) // core's counts and the backend's no longer agree
			q.unsent = nil
			q.sender.Line.MarkSent(c.Err())
		}
		q.leave()
	}()
}
