package pool

import (
	"iter"
	"math"
	"math/bits"
)

// An index finds a free block that fits closely, in constant time. It is a
// two-level segregated fit: each power of two is cut into equal bins, and
// bitmaps say which bins have blocks.
type index struct {
	levels uint64             // bit l: filled[l] is not zero
	filled [levelCount]uint32 // bit i of filled[l]: bins[l*binsPerLevel+i] is not empty
	bins   [levelCount * binsPerLevel]*Block
	end    Block
}

const (
	binBits      = 5
	binsPerLevel = 1 << binBits
	levelCount   = maxSizeBits - alignBits - binBits + 2

	noBin = ^uint(0)
)

// How many blocks of a request's own bin a search tries. Only in that bin can a block
// be too small.
const (
	glance   = 4
	look     = 64
	thorough = math.MaxInt
)

func binOf(size int64) uint {
	units := uint64(size) >> alignBits
	shift := uint(bits.Len64(units|binsPerLevel)-binBits-1) % 64
	return shift<<binBits + uint(units>>shift)
}

// The branches of a list with random sizes cannot be predicted, so insert and remove
// have none that they can do without.

func (x *index) insert(b *Block) {
	bin := binOf(b.Size())
	head := &x.bins[bin]
	b.link, b.next = head, *head
	x.orEnd(b.next).link = &b.next
	*head = b
	x.filled[bin>>binBits] |= 1 << (bin % binsPerLevel)
	x.levels |= 1 << (bin >> binBits % 64)
}

func (x *index) remove(b *Block) {
	*b.link = b.next
	x.orEnd(b.next).link, b.link = b.link, nil
	bin := binOf(b.Size())
	level := bin >> binBits
	x.filled[level] &^= uint32(bit(x.bins[bin] == nil)) << (bin % binsPerLevel)
	x.levels &^= bit(x.filled[level] == 0) << (level % 64)
}

// leads reports whether b is where a block of size bytes would be inserted. So it mostly is
// when a large block gains a small one, as in a run of frees.
func (x *index) leads(b *Block, size int64) bool { return x.bins[binOf(size)] == b }

// orEnd returns a block whose link can be written, even after the last of a list.
func (x *index) orEnd(b *Block) *Block { return [2]*Block{&x.end, b}[bit(b != nil)&1] }

func bit(set bool) (n uint64) {
	if set {
		n = 1
	}
	return n
}

// find returns a block of at least size bytes, or nil. Unless it is thorough, it
// may miss one that is within a bin's width of that size. The index may be nil.
func (x *index) find(size int64, tries int) *Block {
	if x == nil {
		return nil
	}
	bin := binOf(size)
	for b := x.bins[bin]; b != nil && tries > 0; b, tries = b.next, tries-1 {
		if b.Size() >= size {
			return b
		}
	}
	if bin = x.above(bin); bin == noBin {
		return nil
	}
	return x.bins[bin]
}

// above returns the first bin after this one that has a block, or noBin.
func (x *index) above(bin uint) uint {
	level := bin >> binBits
	later := x.filled[level] & (^uint32(1) << (bin % binsPerLevel))
	if later == 0 {
		higher := x.levels & (^uint64(1) << (level % 64))
		if higher == 0 {
			return noBin
		}
		level = uint(bits.TrailingZeros64(higher))
		later = x.filled[level]
	}
	return level<<binBits + uint(bits.TrailingZeros32(later))
}

// from yields the blocks from the bin of size upwards. The caller changes none.
func (x *index) from(size int64) iter.Seq[*Block] {
	return func(yield func(*Block) bool) {
		for bin := binOf(size); x != nil && bin != noBin; bin = x.above(bin) {
			for b := x.bins[bin]; b != nil; b = b.next {
				if !yield(b) {
					return
				}
			}
		}
	}
}

// largest returns the size of the largest block, or 0.
func (x *index) largest() (size int64) {
	if x.levels == 0 {
		return 0
	}
	level := bits.Len64(x.levels) - 1
	for b := x.bins[level<<binBits+bits.Len32(x.filled[level])-1]; b != nil; b = b.next {
		size = max(size, b.Size())
	}
	return size
}
