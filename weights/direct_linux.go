package weights

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"

	"github.com/devmem-go/devmem/internal/modelfile"
)

// openDirect opens a file again for reads that bypass the page cache, if it is
// large, mostly not cached, and on a file system that has such reads. Otherwise it returns nil.
// A checksum vouches only for what the cache shows, and a server may have other bytes.
func openDirect(f *modelfile.File) *os.File {
	fd := int(f.Fd())
	if f.Checksum != "" || f.Identity.Size < leastDirectFile || !isCold(fd, f.Identity.Size) {
		return nil
	}
	direct, _ := os.OpenFile(fmt.Sprint("/proc/self/fd/", fd), os.O_RDONLY|unix.O_DIRECT, 0) // its path may be another file's by now
	return direct
}

// isCold asks for a byte at places all over a file, without waiting for the disk. Unlike
// mincore and cachestat, that also tells of a file that this user may only read.
func isCold(fd int, size int64) bool {
	const probes = 16
	_ = unix.Fadvise(fd, 0, 0, unix.FADV_RANDOM) // so that a miss fetches one page
	misses, one := 0, [][]byte{{0}}
	for i := range int64(probes) {
		// The places vary, since those of an earlier load have been fetched.
		if _, err := unix.Preadv2(fd, one, i*(size/probes)+rand.Int64N(size/probes), unix.RWF_NOWAIT); errors.Is(err, unix.EAGAIN) {
			misses++
		}
	}
	_ = unix.Fadvise(fd, 0, 0, unix.FADV_NORMAL)
	return misses > probes/2
}
