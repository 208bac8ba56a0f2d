package weights

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/devmem-go/devmem/internal/modelfile/modeltest"
)

// evict takes a file out of the page cache, or skips where that or direct reads may not work.
func evict(t testing.TB, path string) {
	f, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	var fs unix.Statfs_t
	if err := errors.Join(unix.Fstatfs(int(f.Fd()), &fs), f.Sync(), unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED)); err != nil {
		t.Fatal(err)
	}
	if fs.Type != unix.EXT4_SUPER_MAGIC && fs.Type != unix.XFS_SUPER_MAGIC {
		t.Skipf("%s is on neither ext4 nor XFS", filepath.Dir(path))
	}
}

// cached returns the part of a file that is in the page cache.
func cached(t *testing.T, f *os.File, size int64) float64 {
	mapped, err := unix.Mmap(int(f.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Munmap(mapped) //nolint:errcheck // it was mapped just now
	pages := make([]byte, (len(mapped)-1)/os.Getpagesize()+1)
	if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapped[0])), uintptr(size), uintptr(unsafe.Pointer(&pages[0]))); errno != 0 {
		t.Fatal(errno)
	}
	return float64(bytes.Count(pages, []byte{1})) / float64(len(pages))
}

func planFor(t testing.TB, path string) *plan {
	p, err := newPlan(t.Context(), path, new(Options), durableSegment)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { p.model.Close() })
	return p
}

func TestColdFilesAreReadDirectly(t *testing.T) {
	tensor := modeltest.Random("w", "U8", 2*leastDirectFile+1, 2*leastDirectFile+1)
	path := modeltest.File(t, "w", modeltest.Safetensors(tensor))
	p := planFor(t, path)
	f, got := p.model.Files[0], make([]byte, len(tensor.Data))
	readAll := func(opts Options) (direct bool) {
		r := newReader(p, &opts)
		defer r.close()
		clear(got)
		r.chooser.goesDirect = true
		if _, err := r.segment(0).ReadAt(got, 0); err != nil || !bytes.Equal(got, tensor.Data) {
			t.Fatalf("%+v gives other bytes: %v", opts, err)
		}
		return r.direct[0] != nil
	}

	if evict(t, path); cached(t, f.File, f.Identity.Size) > 0.1 {
		t.Skip("the file stays in the page cache")
	}
	// A disk can be so quick that a probe finds the page that it has asked for.
	for try := 0; !readAll(Options{}); try++ {
		if evict(t, path); try == 20 {
			t.Fatal("a cold file was read through the page cache")
		}
	}
	if part := cached(t, f.File, f.Identity.Size); part > 0.5 {
		t.Errorf("%.2f of the file is cached after direct reads", part)
	}
	if readAll(Options{PageCache: true}) {
		t.Error("PageCache was ignored")
	}
	if readAll(Options{}) && cached(t, f.File, f.Identity.Size) > 0.9 {
		t.Error("a cached file was read from the disk")
	}
	f.Checksum = "of what the page cache shows"
	if evict(t, path); readAll(Options{}) {
		t.Error("a file with a checksum was read past the page cache")
	}
}

func TestTheFasterWayIsChosen(t *testing.T) {
	// For each stretch, the milliseconds that a read would take through the cache, and past it.
	for want, stretches := range map[string][][2]time.Duration{
		"cache direct direct direct":       {{9, 3}, {9, 3}, {9, 3}, {9, 3}},
		"cache direct cache cache":         {{10, 9}, {10, 9}, {10, 9}, {10, 9}},
		"cache direct cache direct direct": {{1, 3}, {9, 3}, {9, 3}, {9, 3}, {9, 3}},
	} {
		var c chooser
		var got []string
		for _, took := range stretches {
			way := 0
			if c.choose() {
				way = 1
			}
			for range 4 {
				if c.choose() != (way == 1) {
					t.Fatal("the choice changed within a stretch")
				}
				c.note(way == 1, stretch/4, took[way]*time.Millisecond)
			}
			got = append(got, []string{"cache", "direct"}[way])
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}

func TestDirectReadsAtAnyOffset(t *testing.T) {
	data := modeltest.Random("w", "U8", 5*directUnit+7).Data
	path := modeltest.File(t, "w", data)
	evict(t, path)
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECT, 0)
	if err != nil {
		t.Skip(err)
	}
	defer f.Close()
	r := new(reader)
	defer r.close()
	edges := []int{0, 1, directUnit - 1, directUnit, 3*directUnit + 1, len(data), len(data) + 1}
	for i, begin := range edges {
		for _, end := range edges[i+1:] {
			got := make([]byte, end-begin)
			err := r.withScratch(func(scratch []byte) error { return readDirect(got, f, int64(begin), scratch[:2*directUnit]) })
			if end > len(data) && err == nil || end <= len(data) && (err != nil || !bytes.Equal(got, data[begin:end])) {
				t.Errorf("bytes %d..%d of %d give %v", begin, end, len(data), err)
			}
		}
	}
}

// BenchmarkRead reads 1 GiB in chunks, as an upload does, with no device.
func BenchmarkRead(b *testing.B) {
	const size, chunk = 1 << 30, 1 << 20
	path := modeltest.File(b, "w", modeltest.Safetensors(modeltest.Random("w", "U8", size, size)))
	runtime.GC()
	p := planFor(b, path)
	for _, workers := range []int64{1, 3, 12} {
		for _, name := range []string{"cold", "cold-PageCache", "cached"} {
			b.Run(fmt.Sprintf("%s/%d-readers", name, workers), func(b *testing.B) {
				b.SetBytes(size)
				for b.Loop() {
					if b.StopTimer(); name != "cached" {
						evict(b, path)
					}
					b.StartTimer()
					r := newReader(p, &Options{PageCache: name == "cold-PageCache"})
					if err := readInTurn(r.segment(0), size, chunk, workers); err != nil {
						b.Fatal(err)
					}
					r.close()
				}
			})
		}
	}
}

func readInTurn(r io.ReaderAt, size, chunk, workers int64) error {
	var group errgroup.Group
	var next atomic.Int64
	for range workers {
		group.Go(func() (err error) {
			for slot := make([]byte, chunk); err == nil; {
				at := next.Add(chunk) - chunk
				if at >= size {
					break
				}
				_, err = r.ReadAt(slot, at)
			}
			return err
		})
	}
	return group.Wait()
}
