package memory

import (
	"errors"
	"os"

	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/core/internal/conn"
	"github.com/devmem-go/devmem/core/internal/pool"
	"github.com/devmem-go/devmem/core/internal/timeline"
)

const (
	// granule is the least that a heap takes from the backend while it has room.
	granule = 2 << 20

	// A plain segment for large blocks has a quarter of what is reserved already,
	// within these bounds, or else just the block.
	minLargeSegment = 4 << 20
	maxLargeSegment = 256 << 20
)

// A search looks for a block, and changes what the heap holds of the backend's
// memory to get one. It ends with the block, or with work to wait for, or neither.
type search struct {
	*heap
	conn *conn.Conn
	req  *Request
	sort pool.Sort // the request's, until it settles for ordinary memory
	size int64
	line *timeline.Line

	lenient bool  // dormant memory does not count against the limit
	allowed int64 // the limit, and that memory if so

	refusal error // the backend's last driver.ErrOutOfMemory
	refused int64 // the least that it has refused since it was given some back, or 0
	noArena bool  // it has refused addresses
	asked   bool  // it has declined compression during this search

	block   *pool.Block
	awaited []timeline.Point
	freed   <-chan struct{} // set with awaited
	putsNow uint64          // the heap's puts at the end
}

// run is called with the resizing gate held.
func (s *search) run() error {
	for {
		var step func() error
		s.m.locked(func() { step, s.putsNow = s.nextLocked(), s.puts })
		if step == nil {
			return nil
		}
		if err := step(); err != nil {
			return err
		}
	}
}

// abandon frees the block of a search whose caller has gone.
func (s *search) abandon() {
	s.m.mu.Lock()
	defer s.m.mu.Unlock()
	s.giveBackLocked(s.block)
}

// nextLocked is the policy. It returns the next call to
// make to the backend, or nil when the search is over.
func (s *search) nextLocked() func() error {
	// Prefer a block that is finished or already ordered.
	switch {
	case s.block != nil:
	case s.req.extends != nil:
		s.size = s.req.extends.lacksLocked(s.req.upTo) // a neighbour that wakes may have mapped a page of it
		fallthrough
	case s.req.Durable:
		s.pool.Reap()
	default:
		s.block = s.pool.Take(s.sort, s.size, s.line)
	}
	usage := s.pool.Usage()
	if s.allowed = s.limit; s.lenient {
		s.allowed += s.dormantLocked(nil)
	}
	if s.block != nil || usage.Taken-s.pool.Stranded()+s.size > s.allowed || s.size > s.limit {
		return nil
	}

	// Then grow.
	room := s.allowed - usage.Total()
	if s.refused > 0 {
		room = min(room, s.refused-1)
	}
	switch own := s.req.Durable || s.req.extends != nil; {
	case own && s.size > room:
		return s.makeRoomLocked(nil, s.size, room)
	case s.req.extends != nil:
		return s.extend
	case own:
		return s.addOwn
	case s.sort == pool.Compressible:
		return s.nextCompressibleLocked(room)
	}
	plan := s.pool.Plan(s.sort, s.size, s.line, false)
	least, wanted := s.segmentSizes(usage.Total(), room)
	switch {
	case plan == nil && s.kind == Device && s.conn.Info.Has(driver.CapPages) && !s.noArena:
		return func() error { return s.addArena(s.size) }
	case plan != nil && plan.Cost <= room:
		return s.carryOutLocked(plan)
	case plan != nil && roundUp(s.size, s.finestPage()) <= room && !s.noArena:
		// It fits in the small blocks' pages. A plain segment could not sleep, or be given back in part.
		if plan = s.pool.Plan(s.sort, s.size, s.line, true); plan.Cost <= room {
			return s.carryOutLocked(plan)
		}
		return func() error { return s.addArena(pool.Align) }
	case least <= room && plan != nil && least > plan.PageSize():
		// It fits, though not as whole pages. Other blocks must not settle in so large a
		// segment, which can only be given back whole.
		return s.addOwn
	case least <= room && plan == nil:
		if gone := s.evictOutgrownLocked(usage); !gone.Empty() {
			return func() error { return s.release(s.conn, gone) }
		}
		fallthrough
	case least <= room:
		return func() error { return s.addSegment(wanted) }
	}

	// With no room for that, mix small blocks with large, and piece runs together.
	if s.block = s.pool.TakeAny(s.sort, s.size, s.line); s.block != nil {
		return nil
	}
	if plan = s.pool.Plan(s.sort, s.size, s.line, true); plan != nil && plan.Cost <= room {
		return s.carryOutLocked(plan)
	}

	// Then wait for a pending block; then trim; then wait for whatever is pending.
	if s.pool.WillFit(s.sort, s.size) {
		return s.awaitPendingLocked()
	}
	return s.makeRoomLocked(plan, least, room)
}

// evictOutgrownLocked gives up plain segments once more is idle than was ever live. A buffer
// that keeps growing would otherwise leave a trail of them up to the limit.
func (s *search) evictOutgrownLocked(usage pool.Usage) pool.Eviction {
	if excess := usage.Ready - max(s.ledger.Peak(), usage.Taken+s.size, maxLargeSegment); excess > 0 {
		return s.pool.Evict(excess, nil)
	}
	return pool.Eviction{}
}

// makeRoomLocked evicts, or with nothing idle waits for what is pending.
func (s *search) makeRoomLocked(plan *pool.Plan, need, room int64) func() error {
	if step := s.evictForLocked(plan, need, room); step != nil {
		return step
	}
	return s.awaitPendingLocked()
}

// evictForLocked evicts no more than the plan, or else a segment of need bytes, is short of.
// It returns nil if there is nothing to evict.
func (s *search) evictForLocked(plan *pool.Plan, need, room int64) func() error {
	if plan != nil {
		need = plan.Cost
	}
	if s.refused == 0 { // otherwise the room that is left is the driver's secret
		need -= room
	}
	gone := s.pool.Evict(need, plan)
	if gone.Empty() {
		if gone = s.pool.Evict(pool.MaxSize, nil); gone.Empty() {
			return nil
		}
	}
	s.refused = 0
	return func() error { return s.release(s.conn, gone) }
}

// awaitPendingLocked ends the search with the work, if any, that keeps free blocks from it.
func (s *search) awaitPendingLocked() func() error {
	if s.awaited = s.pool.Awaited(); len(s.awaited) > 0 {
		if s.heap.freed == nil {
			s.heap.freed = make(chan struct{})
		}
		s.freed = s.heap.freed
	}
	return nil
}

// segmentSizes returns the least plain segment that will do, and the one to ask for.
// Where there are pages, such a segment only uses up room that is short of a page.
func (s *search) segmentSizes(reserved, room int64) (least, wanted int64) {
	unit := int64(pool.Align)
	if s.kind != Device {
		unit = int64(os.Getpagesize())
	}
	least, wanted = roundUp(s.size, unit), granule
	shared := max(minLargeSegment, min(reserved/4, maxLargeSegment))
	switch {
	case s.refused > 0, s.size >= shared && s.size > room/8: // rounding up would strand scarce room
		return least, least
	case s.size > pool.MaxSmall:
		wanted = roundUp(max(s.size, shared), granule)
	}
	return least, min(wanted, room&^(unit-1))
}

// carryOutLocked takes the plan's block, or returns the step that maps its gaps.
func (s *search) carryOutLocked(plan *pool.Plan) func() error {
	if plan.Cost == 0 {
		s.block = s.pool.TakePlan(plan)
		return nil
	}
	return func() error {
		for _, gap := range plan.Gaps {
			err := s.conn.Mapper.Map(s.conn.Life, pagesOf(gap))
			if s.sort == pool.Compressible && errors.Is(err, driver.ErrUnsupported) {
				s.noteDeclined(gap.Size, err)
				return nil
			} else if err != nil {
				return s.noteRefusal(gap.Size, err)
			}
			s.grow(func() { s.pool.Back(gap) })
		}
		return nil
	}
}
