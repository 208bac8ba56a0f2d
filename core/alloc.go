package core

import (
	"cmp"
	"context"
	"fmt"

	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/core/internal/conn"
	"github.com/devmem-go/devmem/core/internal/errs"
	"github.com/devmem-go/devmem/core/internal/ledger"
	"github.com/devmem-go/devmem/core/internal/memory"
	"github.com/devmem-go/devmem/core/internal/pool"
	"github.com/devmem-go/devmem/core/internal/staging"
	"github.com/devmem-go/devmem/core/internal/submit"
	"github.com/devmem-go/devmem/internal/tally"
)

// maxAlign bounds an Align option.
const maxAlign = 1 << 30

// A request is the arguments of Alloc.
type request struct {
	memory.Request
	zero bool
}

// Alloc returns a buffer of size bytes, aligned to 256, that any stream may use
// at once. When memory is short it waits for queued work on freed buffers, trims,
// and asks the functions of [Device.OnPressure], before it gives an [OutOfMemoryError].
func (d *Device) Alloc(ctx context.Context, size int64, opts ...AllocOption) (*Buffer, error) {
	c, err := d.ready(ctx)
	if err != nil {
		return nil, errs.In("alloc", err)
	}
	var req request
	if err := req.set(d, c, size, opts); err != nil {
		return nil, errs.In("alloc", err)
	}
	a, err := d.memory.Alloc(ctx, c, nil, &req.Request)
	if err != nil {
		return nil, errs.In("alloc", err)
	}
	if req.zero {
		if err := staging.Zero(ctx, a.Whole(), "alloc", 0); err != nil {
			a.Abandon()
			return nil, errs.In("alloc", err)
		}
		d.scheduler.Count(ctx, tally.Fill, size)
	}
	return bufferOf(a), nil
}

// Alloc is [Device.Alloc] in stream order. It may hand out memory that is still in
// use by work on s, or by work that s has waited for, and it queues the fill for
// [Zeroed] on s. Any other stream or blocking call that uses the buffer is made to
// wait for all that.
//
// In the body of a graph, the buffer belongs to the recording and is freed with
// it, and each replay zeroes a Zeroed buffer again. Those that the body itself frees share
// memory where their lives do not overlap, unless their Address was taken or anything
// outside the body has used them.
func (s *Stream) Alloc(ctx context.Context, size int64, opts ...AllocOption) (*Buffer, error) {
	q, err := s.inner().Queue(ctx, "alloc")
	if err != nil {
		return nil, err
	}
	var req request
	if err := req.set(s.device, q.Conn(), size, opts); err != nil {
		return nil, q.Fail("alloc", err)
	}
	if (req.Durable || req.Reserve != 0) && q.Records() {
		return nil, q.Fail("alloc", errs.Invalid("a buffer that belongs to a graph cannot be Durable, or resized"))
	}
	a, err := s.device.memory.Alloc(ctx, q.Conn(), q.Sender(), &req.Request)
	if err != nil {
		return nil, q.Fail("alloc", err)
	}
	if req.zero || q.Records() {
		if err := s.prepare(ctx, q, a, &req); err != nil {
			a.Abandon()
			return nil, err
		}
	}
	return bufferOf(a), nil
}

// prepare gives a new allocation to the graph's body that it may belong to, and zeroes it.
func (s *Stream) prepare(ctx context.Context, q *submit.Queue, a *memory.Allocation, req *request) (err error) {
	if q.Records() {
		if req.zero { // it can be read before any replay
			err = staging.Zero(ctx, a.Whole(), "alloc", 0)
		}
		if err == nil {
			err = q.Own(a, &req.Request)
		}
		if err != nil {
			return q.Fail("alloc", err)
		}
	}
	if !req.zero {
		return nil
	}
	under := submit.Caller{Stream: s.inner(), Ctx: ctx, Scope: cmp.Or(tally.From(ctx), s.caller.Scope)}
	return under.Zero(q, a)
}

// set checks the arguments. It is called straight from Alloc, whose caller it notes.
func (req *request) set(d *Device, c *conn.Conn, size int64, opts []AllocOption) error {
	req.Size, req.Align = size, pool.Align
	for _, opt := range opts {
		switch opt := opt.(type) {
		case zeroed:
			req.zero, req.Zeroed = size > 0, true
		case Reserve:
			if req.Reserve = int64(opt); opt <= 0 {
				return errs.Invalid("a reservation of %d bytes is not positive", opt)
			}
		case pinned:
			req.Kind = memory.Pinned
		case durable:
			req.Durable = true
		case sealed:
			if req.Sealed = true; req.Imported == nil {
				return errs.Invalid("only imported memory can start as Sealed: fill a Durable buffer, and call Seal")
			}
		case resident:
			req.Resident = true
		case Label:
			req.Label = string(opt)
		case Align:
			if opt <= 0 || opt&(opt-1) != 0 || opt > maxAlign {
				return errs.Invalid("alignment %d is not a power of two up to %d", opt, maxAlign)
			}
			req.Align = max(req.Align, int64(opt))
		case compressible:
			req.Sort, req.Insists = pool.Compressible, req.Insists || opt.only
		default:
			return errNilOption
		}
	}
	switch {
	case size < 0:
		return errs.Invalid("size %d is negative", size)
	case size > pool.MaxSize/2:
		return d.memory.Exhausted(&req.Request, errs.Invalid("no buffer can have over %d bytes", int64(pool.MaxSize/2)))
	case d.config.FailAlloc != 0 && req.Imported == nil && d.allocs.Add(1) == int64(d.config.FailAlloc):
		return d.memory.Exhausted(&req.Request, fmt.Errorf("call %d of Alloc is the one that FailAlloc names", d.config.FailAlloc))
	case d.traces:
		req.Stack = ledger.Callers(1)
	}
	if req.Reserve != 0 {
		return req.checkReserve(c)
	}
	if req.Sort == pool.Compressible {
		return req.checkCompressible(c)
	}
	if req.Durable {
		return req.checkDurable(c)
	}
	return nil
}

// checkCompressible refuses a request for compressible memory that cannot be met, or
// makes it an ordinary one.
func (req *request) checkCompressible(c *conn.Conn) error {
	switch {
	case req.Kind != memory.Device:
		return errs.Invalid("a buffer cannot be both Compressible and Pinned; only device memory is compressed")
	case req.Durable:
		return errs.Invalid("a buffer cannot be both Compressible and Durable or imported; memory that can be shared is not compressed")
	case req.Insists:
		return c.Need(driver.CapCompression)
	case !c.Info.Has(driver.CapCompression):
		req.Sort = pool.Ordinary
	}
	return nil
}

// checkDurable refuses a request for a durable buffer that cannot be met.
func (req *request) checkDurable(c *conn.Conn) error {
	switch {
	case req.Kind != memory.Device:
		return errs.Invalid("a buffer cannot be both Durable and Pinned; a pinned one outlives a recovery anyway")
	case req.Align > driver.ShareUnit:
		return errs.Invalid("alignment %d is over the %d of a durable buffer", req.Align, driver.ShareUnit)
	}
	return c.Need(driver.CapSharing)
}
