package cuda

import (
	"math/bits"

	"github.com/devmem-go/devmem/core/driver"
)

const (
	// chunkLen is the number of commands in an automatic graph. Longer graphs are hardly
	// faster, and a chunk that the end of a Submit cuts in two has to be launched plainly.
	chunkLen = 16

	// minLaunches of them are launches. Copies are cheaper still in a bundle.
	minLaunches = chunkLen / 2

	// maxChunkCopy is the largest copy, in bytes, that a kernel does in a chunk.
	maxChunkCopy = 64 << 10

	// minRepeats is how often a chunk must come again to be worth a graph.
	minRepeats = 2

	// longPeriod is the length of a loop that keeps the same chunks on every turn, at the
	// price of a few commands left between them. In a shorter loop those would be a large
	// share, so it gets chunks at each of the offsets that it drifts through.
	longPeriod = 128

	sightingBits = 11 // the table has 2 to this power entries

	hashFactor = 0x9e3779b97f4a7c15
)

// oldestFactor is what a hash has multiplied a signature by when that leaves it.
var oldestFactor = func() uint64 {
	factor := uint64(1)
	for range chunkLen {
		factor *= hashFactor
	}
	return factor
}()

// A recogniser finds the chunks that repeat on a stream, however its commands are divided
// among calls. It cuts new work into chunks and notes their hashes, and it looks for those at
// every position, so that it falls into step again after a command more or less.
// Its findings are hints: a replay compares the commands themselves.
type recogniser struct {
	position   uint32                       // commands seen; it may wrap
	signatures [chunkLen]uint64             // of the latest, by position
	hash       uint64                       // of those
	launches   uint32                       // a bit for each of those, set if it is a launch
	unmatched  int                          // commands since a known chunk, or one that no chunk may hold
	newest     *sighting                    // of the chunk that was last noted
	sightings  *[1 << sightingBits]sighting // nil until the first chunk, since many streams have none
}

// A sighting is what is known of a chunk, until another takes its place in the table.
type sighting struct {
	check    uint32 // bits of the hash that do not choose the place
	position uint32 // where it last ended
	repeats  uint32
}

// A repeat is a chunk that has come often enough.
type repeat struct {
	start uint64 // the stream's count before it
	hash  uint64
}

// scan appends the repeats that lie wholly in cmds, which follow count others on the stream.
func (r *recogniser) scan(found []repeat, cmds []driver.Command, count uint64) []repeat {
	for i := range cmds {
		if r.add(&cmds[i]) && i+1 >= chunkLen && bits.OnesCount32(r.launches) >= minLaunches {
			found = append(found, repeat{start: count + uint64(i+1-chunkLen), hash: r.hash})
		}
	}
	return found
}

// add reports whether c ends a chunk that has come often enough.
func (r *recogniser) add(c *driver.Command) bool {
	sign, ok := signature(c)
	if !ok {
		r.unmatched = 0
		return false
	}
	r.position++
	oldest := &r.signatures[r.position%chunkLen]
	r.hash, *oldest = r.hash*hashFactor+sign-*oldest*oldestFactor, sign
	if r.launches = r.launches << 1 % (1 << chunkLen); c.Op == driver.OpLaunch {
		r.launches++
	}
	if r.unmatched++; r.unmatched < chunkLen {
		return false
	}
	if r.sightings == nil {
		r.sightings = new([1 << sightingBits]sighting)
	}
	seen, check := &r.sightings[r.hash>>(64-sightingBits)], uint32(r.hash>>16)|1
	aligned := r.unmatched%chunkLen == 0
	if seen.check != check {
		if aligned {
			*seen, r.newest = sighting{check: check, position: r.position}, seen
		}
		return false
	}
	if !aligned && r.position-seen.position > longPeriod {
		*r.newest = sighting{} // it overlaps this one, and would hide it on the next turn
	}
	r.unmatched, seen.position, seen.repeats = 0, r.position, min(seen.repeats+1, minRepeats)
	return seen.repeats == minRepeats
}

// signature hashes what an update cannot change about a command, and reports whether a
// chunk may hold it. That is the kernel, or all of a function's call.
func signature(c *driver.Command) (uint64, bool) {
	if c.Op != driver.OpLaunch {
		return mix(0, uint64(c.Op)), c.Op == driver.OpFill || c.Op == driver.OpCopy && c.Dst.Size <= maxChunkCopy
	}
	if k, ok := c.Launch.Kernel.(*kernel); ok {
		return mix(0, uint64(k.handle)), true
	}
	f := functionOf(c)
	if !f.Replayable {
		return 0, false
	}
	var sign uint64
	for i := range len(f.Name) {
		sign = mix(sign, uint64(f.Name[i]))
	}
	for _, b := range c.Launch.Args {
		sign = mix(sign, uint64(b))
	}
	for _, ref := range c.Launch.Refs {
		sign = mix(mix(sign, uint64(address(ref.Range))), uint64(ref.Size))
	}
	return sign, true
}

func mix(hash, value uint64) uint64 {
	hash = (hash ^ value) * hashFactor
	return hash ^ hash>>32
}
