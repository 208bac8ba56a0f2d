package memory

import (
	"errors"
	"math/bits"

	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/core/internal/pool"
)

// The steps by which a search takes memory from the backend. They run without m.mu.

const (
	// A driver takes as long over a page whatever its size. Pages for large blocks
	// grow with the limit, so that it is at most twice this many.
	pagesInLimit = 4096

	// An arena has twice the limit in addresses, up to this, or else just the block.
	maxArena = 1 << 40
)

func pagesOf(e pool.Extent) driver.PagesRequest {
	return driver.PagesRequest{Pages: driver.Range{Buffer: e.Segment.Buffer, Offset: e.Offset, Size: e.Size}}
}

func (s *search) finestPage() int64 { return max(s.conn.Info.Limits.PageSize, granule) }

// addArena reserves addresses, in the pages that suit a block of like bytes.
func (s *search) addArena(like int64) error {
	page, compressible := s.finestPage(), s.sort == pool.Compressible
	if compressible {
		page = max(page, s.conn.Info.Limits.CompressiblePageSize)
	}
	if like > pool.MaxSmall {
		page = max(page, 1<<bits.Len64(uint64(s.limit/pagesInLimit))>>1)
	}
	size := roundUp(max(s.size, 2*min(s.limit, maxArena/2)), page)
	buf, err := s.conn.Mapper.Reserve(s.conn.Life, driver.ReserveRequest{Size: size, PageSize: page, Compressible: compressible})
	if s.noArena = errors.Is(err, driver.ErrOutOfMemory); s.noArena {
		return nil
	} else if err != nil {
		return err
	}
	arena := segmentOf(buf, size, page)
	arena.Sort = s.sort
	s.add(arena, like)
	return nil
}

func (s *search) addSegment(size int64) error {
	segment, err := s.newSegment(size)
	if err != nil {
		return s.noteRefusal(size, err)
	}
	s.add(segment, s.size)
	return nil
}

func (s *search) add(segment *pool.Segment, like int64) {
	segment.Tag = s.newRegion(s.conn, segment, s.req)
	s.grow(func() { s.pool.Add(segment, like) })
	s.announce(segment)
}

// addOwn makes a segment for the block alone.
func (s *search) addOwn() (err error) {
	var segment *pool.Segment
	if s.req.Durable {
		segment, err = newDurable(s.conn, s.size, s.req)
	} else {
		segment, err = s.newSegment(s.size)
	}
	if err != nil {
		return s.noteRefusal(s.size, err)
	}
	segment.Tag = s.newRegion(s.conn, segment, s.req)
	s.grow(func() { s.block = s.pool.AddOwn(segment) })
	s.announce(segment)
	return nil
}

// announce tells a spare of a segment that it has to have.
func (h *heap) announce(segment *pool.Segment) {
	if regionOf(segment).lasting {
		h.m.connector.Changed()
	}
}

func (s *search) newSegment(size int64) (*pool.Segment, error) {
	c := s.conn
	if s.kind == Pinned {
		return s.pinWithin(c, size, max(s.allowed, s.m.options.ProcessPinnedLimit))
	}
	if s.kind != Device {
		return Pin(c.Life, c.Driver, size)
	}
	buf, err := c.Driver.Alloc(c.Life, driver.AllocRequest{Size: size})
	if err != nil {
		return nil, err
	}
	return segmentOf(buf, size, 0), nil
}

func segmentOf(buf driver.Buffer, size, pageSize int64) *pool.Segment {
	return &pool.Segment{Buffer: buf, Info: driver.BufferInfo{Size: size, Address: buf.Info().Address}, PageSize: pageSize}
}

// noteRefusal lets the search go on after driver.ErrOutOfMemory, and returns any other error.
func (s *search) noteRefusal(size int64, err error) error {
	if !errors.Is(err, driver.ErrOutOfMemory) {
		return err
	}
	s.refusal, s.refused = err, size
	return nil
}

// grow runs a change that adds memory to the pool.
func (h *heap) grow(add func()) {
	h.m.mu.Lock()
	defer h.m.mu.Unlock()
	add()
	h.peakReserved = max(h.peakReserved, h.pool.Usage().Total())
}
