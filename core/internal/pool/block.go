package pool

import (
	"errors"

	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/core/internal/timeline"
	"github.com/devmem-go/devmem/internal/shm"
)

// A Segment is one range of addresses from the backend.
type Segment struct {
	Buffer  driver.Buffer
	Info    driver.BufferInfo
	Host    *shm.Region    // nil for device memory
	Backing driver.Backing // of a segment that outlives its backend
	Pieces  []Piece        // in its place and in order, if the segment can be resized
	Tag     any            // the caller's

	// Unmapped, if set, is called when Discard has closed Host.
	Unmapped func()

	// PageSize is the unit in which memory is put behind an arena and taken away.
	// It is 0 for a plain segment, which always has all of its memory.
	PageSize int64

	Sort Sort

	class     class
	resizable bool
	first     *Block
	holes     timeline.Spans[struct{}] // the pages that have no memory, and are not vacant
}

// A Piece is memory that lies behind part of a segment.
type Piece struct {
	Offset, Size int64
	Backing      driver.Backing
}

// Close lets go of the piece's backing, if it has one.
func (p *Piece) Close() error {
	if p.Backing.File == nil {
		return nil
	}
	return p.Backing.File.Close()
}

// Discard releases what the segment holds outside its backend, which has let go of it.
func (s *Segment) Discard() (err error) {
	if s.Unmapped != nil {
		defer s.Unmapped()
	}
	if s.Host != nil {
		return s.Host.Close()
	}
	for _, piece := range append(s.Pieces, Piece{Backing: s.Backing}) {
		err = errors.Join(err, piece.Close())
	}
	return err
}

// A Block is a part of a segment. The blocks of a segment tile it. A block fills
// one cache line: with many of them, misses are what an allocation costs.
type Block struct {
	Segment *Segment
	Offset  int64
	word    int64 // the size, with the state in the bits that Align leaves free

	left, right *Block  // neighbours in the segment
	next        *Block  // in an index, or among the spare blocks
	link        **Block // what points to it in an index, or else in its owner; or nil

	// The work that may still touch the block, or nil. On a taken block it is the
	// fence: the work of earlier users, which this one has to follow.
	work *work
}

type state int64

const (
	taken   state = iota
	ready         // free, and no work can touch it
	pending       // free, but work may still touch it
	vacant        // whole pages of an arena with no memory behind them
	asleep        // its user's, though it needs no memory
	hollow        // free, but in a page that has no memory and is not vacant
	states
)

// Size returns the length of the block, a multiple of Align.
func (b *Block) Size() int64 { return b.word &^ (Align - 1) }

func (b *Block) end() int64       { return b.Offset + b.Size() }
func (b *Block) state() state     { return state(b.word & (Align - 1)) }
func (b *Block) setState(s state) { b.word = b.Size() | int64(s) }

// is reports whether b, which may be nil, is in state s.
func (b *Block) is(s state) bool { return b != nil && b.state() == s }

// newBlock recycles blocks, so that splitting and merging make no garbage.
func (p *Pool) newBlock(s *Segment, offset, size int64) *Block {
	b := p.spare
	if b == nil {
		b = new(Block)
	}
	p.spare = b.next
	p.blocks++
	b.Segment, b.Offset, b.word = s, offset, size
	return b
}

// split cuts b, which is in no index, after size bytes and returns the rest. Both
// parts keep the work.
func (p *Pool) split(b *Block, size int64) *Block {
	rest := p.newBlock(b.Segment, b.Offset+size, b.Size()-size)
	rest.left, rest.right = b, b.right
	if b.right != nil {
		b.right.left = rest
	}
	b.right, b.word = rest, size
	if b.work != nil {
		p.splitWork(b, rest)
	}
	return rest
}

// absorb merges b's right neighbour, and its work, into b. Neither is in an index.
func (p *Pool) absorb(b *Block) {
	if b.right.work != nil {
		p.mergeWork(b, b.right)
	}
	p.join(b)
}

// join is absorb for a neighbour with no work.
func (p *Pool) join(b *Block) {
	gone := b.right
	b.word += gone.Size()
	if b.right = gone.right; b.right != nil {
		b.right.left = b
	}
	gone.next, gone.link = p.spare, nil
	p.spare = gone
	p.blocks--
}

// mergesWith reports whether merging two free blocks would make neither wait for
// another stream than it does now, nor wait at all if its work is over.
func (b *Block) mergesWith(other *Block, s state) bool {
	return other != nil && other.state() == s && (s != pending || b.work.joins(other.work))
}

// free files a block as ready, or as pending if it has work.
func (p *Pool) free(b *Block) {
	if b.work != nil {
		p.file(b, pending)
		return
	}
	// This is file(b, ready), without the cases that the commonest call does not need.
	x := &p.ready[b.Segment.class]
	p.bytes[ready] += b.Size()
	if b.right.is(ready) {
		x.remove(b.right)
		p.join(b)
	}
	if b.left.is(ready) {
		if b = b.left; x.leads(b, b.Size()+b.right.Size()) {
			p.join(b)
			return
		}
		x.remove(b)
		p.join(b)
	}
	b.setState(ready)
	x.insert(b)
}

// file merges a block with its like on either side, indexes it, and returns the result.
func (p *Pool) file(b *Block, s state) *Block {
	if b.mergesWith(b.right, s) {
		p.unfile(b.right)
		p.absorb(b)
	}
	if b.mergesWith(b.left, s) {
		b = b.left
		p.unfile(b)
		p.absorb(b)
	}
	b.setState(s)
	p.bytes[s] += b.Size()
	switch s {
	case ready:
		p.ready[b.Segment.class].insert(b)
	case pending:
		p.enqueue(b)
	case vacant:
		p.vacant[b.Segment.class].insert(b)
	}
	return b
}

// unfile takes a block that is not taken out of its index.
func (p *Pool) unfile(b *Block) {
	s := b.state()
	p.bytes[s] -= b.Size()
	switch s {
	case ready:
		p.ready[b.Segment.class].remove(b)
	case pending:
		p.dequeue(b)
	case vacant:
		p.vacant[b.Segment.class].remove(b)
	}
	b.setState(taken)
}

// cut moves the part from start to end of a ready, vacant or hollow block to state s, and returns the block that has it then.
func (p *Pool) cut(b *Block, start, end int64, s state) *Block {
	was := b.state()
	p.unfile(b)
	if start > b.Offset {
		head := b
		b = p.split(head, start-head.Offset)
		p.file(head, was)
	}
	if end < b.end() {
		p.file(p.split(b, end-start), was)
	}
	return p.file(b, s)
}
