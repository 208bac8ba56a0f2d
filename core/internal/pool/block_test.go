package pool

import (
	"testing"

	"github.com/devmem-go/devmem/core/driver"
)

// The free block outgrows its bin at some of the frees, and stays in it at most.
func TestRunOfFreesLeavesABlockThatIsFound(t *testing.T) {
	const blocks = 1000
	p := New()
	p.Add(&Segment{Info: driver.BufferInfo{Size: blocks * Align}}, Align)
	var all []*Block
	for range blocks {
		all = append(all, p.Take(Ordinary, Align, nil))
	}
	for i, b := range all {
		p.Put(b, nil, "")
		want := int64(i+1) * Align
		if found := p.ready[Ordinary.small()].find(want, glance); found == nil || found.Size() != want || p.Usage().Ready != want {
			t.Fatalf("after %d frees the pool finds %+v, and has %+v", i+1, found, p.Usage())
		}
	}
}
