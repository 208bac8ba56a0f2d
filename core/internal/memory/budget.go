package memory

import (
	"context"
	"errors"
	"maps"
	"sync"

	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/core/internal/conn"
	"github.com/devmem-go/devmem/core/internal/pool"
	"github.com/devmem-go/devmem/core/internal/timeline"
)

// budget keeps the pinned heaps of all the process's devices, which each have a limit, to one
// between them.
var budget = struct {
	sync.Mutex
	reserved map[*heap]int64
}{reserved: map[*heap]int64{}}

var errOverBudget = errors.New("the devices of this process have one limit on pinned memory between them")

// pinWithin is Pin, unless the process would then have more than limit.
func (h *heap) pinWithin(c *conn.Conn, size, limit int64) (*pool.Segment, error) {
	if err := h.charge(size, limit); err != nil {
		return nil, err
	}
	s, err := Pin(c.Life, c.Driver, size)
	if err != nil {
		h.refund(size)
		return nil, err
	}
	s.Unmapped = func() { h.refund(size) }
	return s, nil
}

func (h *heap) charge(size, limit int64) error {
	budget.Lock()
	defer budget.Unlock()
	var total int64
	for _, n := range budget.reserved {
		total += n
	}
	if total+size > limit {
		return driver.Errorf(driver.ErrOutOfMemory, "%w, and have reserved %d bytes of its %d: free some, recover or close a device that is lost, or raise PinnedLimit", errOverBudget, total, limit)
	}
	budget.reserved[h] += size
	return nil
}

func (h *heap) refund(size int64) {
	budget.Lock()
	defer budget.Unlock()
	if budget.reserved[h] -= size; budget.reserved[h] <= 0 {
		delete(budget.reserved, h)
	}
}

// maxTrims bounds how often one allocation turns to the other devices, which may never stop freeing a little.
const maxTrims = 16

// trimOthers has the other devices hand back the pinned memory that they can spare, or else waits for
// work that keeps some of it. It reports whether the caller should look again. A lost device has nothing to spare.
func (h *heap) trimOthers(ctx context.Context, own *conn.Conn) bool {
	ctx, cancel := own.While(ctx)
	defer cancel()
	others := reservedByHeap()
	delete(others, h)
	for other := range others {
		c := other.m.connector.Current()
		other.m.dropSpareImages()
		_ = other.resize(ctx, c, func() error { return other.trim(c, func() error { return nil }) }, nil) // the search is then refused again
	}
	now := reservedByHeap()
	for other, had := range others {
		if now[other] < had {
			return true
		}
	}
	for other := range others {
		var work []timeline.Point
		other.m.locked(func() { work = other.pool.Awaited() })
		if len(work) > 0 && WaitOut(ctx, other.m.connector.Current(), work) == nil {
			return true
		}
	}
	return ctx.Err() != nil
}

func reservedByHeap() map[*heap]int64 {
	budget.Lock()
	defer budget.Unlock()
	return maps.Clone(budget.reserved)
}
