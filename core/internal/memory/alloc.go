package memory

import (
	"context"
	"errors"
	"os"

	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/core/internal/conn"
	"github.com/devmem-go/devmem/core/internal/ledger"
	"github.com/devmem-go/devmem/core/internal/pool"
	"github.com/devmem-go/devmem/core/internal/timeline"
)

// A Kind says which of a device's heaps an allocation is from.
type Kind uint8

// The kinds of memory.
const (
	Device Kind = iota
	Pinned
	Slots // pinned words for timed events and error flags, outside the caller's limit and figures
	kinds
)

// A Request describes an allocation.
type Request struct {
	Size     int64
	Align    int64 // a power of two; at least pool.Align
	Label    string
	Stack    *ledger.Stack
	Kind     Kind
	Durable  bool
	Sort     pool.Sort
	Insists  bool     // on that sort
	Reserve  int64    // 0 unless it can be resized
	Zeroed   bool     // and then grows by zeros
	Scratch  bool     // its bytes never matter to a later command, so a recovery loses none
	Resident bool     // it never sleeps
	Imported *os.File // the memory of a durable one, if it exists
	Sealed   bool     // and then is never writable

	extends *Allocation // the request is for more memory behind this one
	upTo    int64       // and so many of its bytes
}

// unit returns what the size is rounded up to.
func (req *Request) unit() int64 {
	if req.Durable {
		return driver.ShareUnit
	}
	return pool.Align
}

// Padding returns how much larger a block has to be for an aligned one to lie in it.
func (req *Request) Padding() int64 {
	if req.Durable {
		return 0
	}
	return req.Align - pool.Align
}

// Alloc makes an allocation. If s is not nil, its block may still be in use by work that s follows.
func (m *Manager) Alloc(ctx context.Context, c *conn.Conn, s *Sender, req *Request) (*Allocation, error) {
	if req.Reserve != 0 {
		return m.allocResizable(ctx, c, req)
	}
	h, size := m.heaps[req.Kind], roundUp(req.Size, req.unit())
	var (
		spot   pool.Spot
		fenced bool
		r      *region
		line   *timeline.Line
	)
	if s != nil {
		line = s.Line
	}
	usual := req.Align == pool.Align && req.Sort == pool.Ordinary
	m.mu.Lock() // not deferred: findLocked lets go of it, and a pressure function may then panic
	late := tooLateLocked(c, s)
	if size > 0 && !late {
		if usual {
			spot = h.pool.Unshelve(size)
		}
		if spot.Block == nil {
			var b *pool.Block
			if !req.Durable {
				b = h.pool.Take(req.Sort, size, line)
			}
			if b == nil || !usual && h.ifAlignedLocked(b, req) == nil {
				var err error
				if b, err = h.findLocked(ctx, c, line, req, size); err != nil {
					m.mu.Unlock()
					return nil, err
				}
				late = tooLateLocked(c, s)
			}
			spot, fenced = b.Spot(), b.Fenced()
		}
	}
	if late {
		h.giveBackLocked(spot.Block)
		m.mu.Unlock()
		if err := c.Err(); err != nil {
			return nil, err
		}
		return nil, s.object.errClosed
	}

	if h.shedding {
		h.leastIdle = min(h.leastIdle, h.idleLocked())
	}
	if size == 0 {
		r = h.newRegion(c, nil, req)
	} else {
		r = regionOf(spot.Segment)
	}
	var a *Allocation
	if r.lasting { // the manager lists it, which would keep a whole slab from the collector
		a = new(Allocation)
		m.lasting[a] = struct{}{}
	} else {
		if m.slabLeft == 0 {
			m.linkSlabLocked()
			m.slab, m.slabLeft = new([slabSize]Allocation), slabSize
		}
		m.slabLeft--
		a = &m.slab[m.slabLeft]
	}
	a.owner.alloc, a.owner.offset, a.owner.size, a.block = a, spot.Offset, req.Size, spot.Block
	a.site = h.ledger.Add(req.Label, req.Stack, req.Size, size)
	a.at.init(r)
	h.countInCensusLocked(a)
	if !usual {
		a.claimLocked().again = &rebinding{align: req.Align, sort: req.Sort, insists: req.Insists}
	}
	if req.Imported != nil {
		a.markSharedLocked()
		a.claims.frozen = req.Sealed
	}
	if req.Scratch || req.Resident {
		a.claimLocked().scratch, a.claimLocked().resident = req.Scratch, req.Resident
	}
	if fenced {
		a.claimLocked().fenced = true
	}
	m.mu.Unlock()
	return a, nil
}

func tooLateLocked(c *conn.Conn, s *Sender) bool {
	return c.Retired() || s != nil && s.object.state != open
}

// findLocked returns a block of size bytes for req, when the pool has none at hand. It lets go of the
// lock while the heap grows or waits.
func (h *heap) findLocked(ctx context.Context, c *conn.Conn, line *timeline.Line, req *Request, size int64) (b *pool.Block, err error) {
	obtain := func(size int64) (*pool.Block, error) {
		h.m.mu.Unlock()
		b, err := h.obtain(ctx, c, *req, size, line)
		h.m.mu.Lock()
		return b, err
	}
	padded := size + req.Padding()
	if padded > size {
		b = h.pool.Take(req.Sort, padded, line)
	}
	if b == nil && req.prefers() && h.declined.coversLocked(padded) {
		b = h.pool.Take(pool.Ordinary, padded, line)
	}
	if b == nil {
		b, err = obtain(padded)
	}
	if padded > size && (errors.Is(err, driver.ErrOutOfMemory) || errors.Is(err, driver.ErrUnsupported)) { // the padding may not be needed
		if b, _ = obtain(size); h.ifAlignedLocked(b, req) != nil {
			return b, nil
		}
	}
	if err != nil {
		return nil, c.Explain(err)
	}
	if padded > size && !c.Retired() {
		b = h.pool.Shrink(b, skipToAlign(b, req.Align), size)
		h.noteFreeLocked(regionOf(b.Segment))
	}
	return b, nil
}

// ifAlignedLocked returns b, which may be nil, or else gives it back.
func (h *heap) ifAlignedLocked(b *pool.Block, req *Request) *pool.Block {
	if b == nil || req.Align == pool.Align || skipToAlign(b, req.Align) == 0 {
		return b
	}
	if !regionOf(b.Segment).goneLocked() {
		h.pool.Put(b, nil, "")
	}
	return nil
}

func skipToAlign(b *pool.Block, align int64) int64 {
	return int64(-(b.Segment.Info.Address + uint64(b.Offset)) % uint64(align))
}

// obtain finds a block of n bytes when the pool has none at hand.
func (h *heap) obtain(ctx context.Context, c *conn.Conn, req Request, n int64, line *timeline.Line) (*pool.Block, error) {
	defer c.Trace().Begin("find memory").Of(req.Label, n).End()
	for more, lenient, trims := true, false, 0; ; {
		s := &search{heap: h, conn: c, req: &req, sort: req.Sort, size: n, line: line, lenient: lenient}
		var err error
		if req.extends != nil {
			err = h.resizeNow(ctx, c, s.run)
			n = s.size
		} else {
			err = h.resize(ctx, c, s.run, s.abandon)
		}
		switch {
		case err != nil:
			return nil, err
		case s.block != nil:
			return s.block, nil
		case len(s.awaited) > 0:
			await(ctx, c, s.awaited, s.freed)
		case !lenient && h.hasDormant():
			lenient = !h.m.collect() // it is better released than passed over
		case h.kind == Pinned && n <= h.limit && h.m.dropSpareImages():
		case trims < maxTrims && errors.Is(s.refusal, errOverBudget) && h.trimOthers(ctx, c):
			trims++
		case more && n <= h.limit && h.kind != Slots:
			more = s.askPressureFuncs(ctx)
		case !h.m.collect():
			return nil, h.m.Exhausted(&req, s.refusal)
		}
		if err := c.Ready(ctx); err != nil {
			return nil, err
		}
	}
}

// AllocSlot returns a word of pinned memory for core's own use.
func (m *Manager) AllocSlot(ctx context.Context, c *conn.Conn, size int64) (*Allocation, error) {
	return m.Alloc(ctx, c, nil, &Request{Size: size, Align: pool.Align, Kind: Slots, Scratch: true})
}
