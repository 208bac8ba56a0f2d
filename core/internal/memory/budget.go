package memory

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/core/internal/conn"
	"github.com/devmem-go/devmem/core/internal/pool"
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
		return driver.Errorf(driver.ErrOutOfMemory, "%w, and have reserved %d bytes of its %d: a higher PinnedLimit raises it", errOverBudget, total, limit)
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

// trimOthers has the other devices hand back the pinned memory that they can spare.
func (h *heap) trimOthers(ctx context.Context) {
	budget.Lock()
	heaps := slices.Collect(maps.Keys(budget.reserved))
	budget.Unlock()
	for _, other := range heaps {
		if c := other.m.connector.Current(); other != h {
			other.m.dropSpareImages()
			// If that fails, the search is refused again.
			_ = other.resize(ctx, c, func() error { return other.trim(c, func() error { return nil }) }, nil)
		}
	}
}
