package staging

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestCopyPastCachesEqualsCopyAtAnyAlignment(t *testing.T) {
	src := make([]byte, 300)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	for start := range 65 {
		for size := range len(src) - 1 {
			for _, room := range []int{size, size / 2, size + 70} {
				got, want := make([]byte, 512), make([]byte, 512)
				copyPastCaches(got[start:][:room], src[1:][:size])
				copy(want[start:][:room], src[1:][:size])
				if !bytes.Equal(got, want) {
					t.Fatalf("%d bytes into %d at offset %d:\ngot  %x\nwant %x", size, room, start, got, want)
				}
			}
		}
	}
}
