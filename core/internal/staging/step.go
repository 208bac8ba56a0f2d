package staging

import (
	"fmt"
	"math/bits"
	"os"
)

const (
	leastStep    = 256 << 10 // a smaller chunk takes less time to fill than to queue
	chunksWanted = 16

	// rampShare bounds a chunk of a long transfer by its distance from the end at which the link waits.
	// All workers together copy about as fast as the link, so one does a chunk while the link covers that distance.
	rampShare = maxWorkers

	// long is the least transfer that gets chunks of 4 MiB, and a ramp. A busy core takes a millisecond over
	// such a chunk, so with only a few for each worker, waiting for the last costs more than the link gains.
	long = 8 * maxWorkers * 4 << 20
)

var slotSize, mostUploadStep = sizesFor(sharedCache())

// sizesFor returns the size of a slot, and of an upload's largest chunk, for a host's last cache.
//
// The link pauses between copies, so those of 1, 2 and 4 MiB reach about 84, 91 and 95% of its
// speed. But slots that fall out of the caches cost more: on Sapphire Rapids an upload is faster
// by a third with two chunks of 1 MiB, which fit a core's own cache.
func sizesFor(cache int64) (slot, uploadStep int64) {
	const roomy = 4 << 20
	if cache >= 2*maxWorkers*2*roomy {
		return roomy, roomy
	}
	return 2 << 20, 1 << 20
}

// sharedCache returns the size of the third level of cache, or 0 if the system does not tell.
func sharedCache() (size int64) {
	text, _ := os.ReadFile("/sys/devices/system/cpu/cpu0/cache/index3/size")
	_, _ = fmt.Sscanf(string(text), "%dK", &size)
	return size << 10
}

// stepFor returns the size of a transfer's chunks. The first is not overlapped with the
// link, nor the last with the host's copy, so they are small beside the whole.
func stepFor(size int64, up bool) int64 {
	most, mostUp := slotSize, mostUploadStep
	if size < long {
		most, mostUp = sizesFor(0)
	}
	if up {
		most = mostUp
	}
	return min(max(int64(1)<<bits.Len64(uint64(size/chunksWanted))/2, leastStep), most)
}

// take returns the next chunk that nobody has taken, whose size is 0 if none is left. A long upload
// begins with short chunks, and a long download ends with them, since the link is idle meanwhile.
func (t *transfer) take() (offset, size int64) {
	for {
		offset = t.next.Load()
		left := t.device.Size - offset
		if size = t.step; t.device.Size >= long {
			distance := left
			if t.up {
				distance = offset
			}
			size = min(size, max(distance/rampShare/leastStep, 1)*leastStep)
		}
		if size = min(size, left); size == 0 || t.next.CompareAndSwap(offset, offset+size) {
			return offset, size
		}
	}
}
