package staging

import (
	"testing"

	"github.com/devmem-go/devmem/core/driver"
)

func TestChunksCoverATransferAndAreShortWhereTheLinkWaits(t *testing.T) {
	for _, total := range []int64{1, leastStep + 1, long - 1, long, 1<<30 + 5} {
		for _, up := range []bool{true, false} {
			tr := &transfer{device: driver.Range{Size: total}, up: up, step: stepFor(total, up)}
			var end, idle, longest int64
			for offset, size := tr.take(); size > 0; offset, size = tr.take() {
				if offset != end || offset%leastStep != 0 {
					t.Fatalf("%d bytes: a chunk at %d follows one that ends at %d", total, offset, end)
				}
				if end, longest = end+size, max(longest, size); offset == 0 || !up {
					idle = size
				}
			}
			if end != total || longest != min(tr.step, total) || longest > slotSize || total >= long && idle > leastStep {
				t.Errorf("%d bytes, up %v: chunks of up to %d end at %d, and the link waits for %d", total, up, longest, end, idle)
			}
		}
	}
}

func TestOnlyALargeCacheGetsLargeSlots(t *testing.T) {
	for cache, want := range map[int64]int64{0: 1 << 20, 105 << 20: 1 << 20, 300 << 20: 4 << 20} {
		if slot, step := sizesFor(cache); step != want || slot < step {
			t.Errorf("a cache of %d bytes gets chunks of %d in slots of %d", cache, step, slot)
		}
	}
}

func TestOnlyALongTransferGetsLongChunks(t *testing.T) {
	defer func(slot, step int64) { slotSize, mostUploadStep = slot, step }(slotSize, mostUploadStep)
	slotSize, mostUploadStep = sizesFor(300 << 20)
	for size, want := range map[int64][2]int64{128 << 20: {1 << 20, 2 << 20}, 1 << 30: {4 << 20, 4 << 20}} {
		if got := [2]int64{stepFor(size, true), stepFor(size, false)}; got != want {
			t.Errorf("%d bytes go up and down in chunks of %d, want %d", size, got, want)
		}
	}
}
