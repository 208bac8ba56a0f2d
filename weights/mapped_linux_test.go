package weights_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/devmem-go/devmem/internal/modelfile"
	"github.com/devmem-go/devmem/internal/modelfile/modeltest"
	"github.com/devmem-go/devmem/weights"
)

func counter(value byte) modeltest.Tensor {
	return modeltest.Tensor{Name: "w", Type: "U8", Shape: []int64{1}, Data: []byte{value}}
}

// overlay mounts an overlayfs whose layers are in folder, as a container's root is, and returns its top. That takes root.
func overlay(t *testing.T, folder, option string) string {
	for _, name := range []string{"lower", "upper", "work", "top"} {
		check(os.Mkdir(filepath.Join(folder, name), 0o700))
	}
	top := filepath.Join(folder, "top")
	if err := unix.Mount("overlay", top, "overlay", 0, fmt.Sprintf("lowerdir=%s/lower,upperdir=%[1]s/upper,workdir=%[1]s/work,%s", folder, option)); err != nil {
		t.Skip("mount overlayfs:", err)
	}
	t.Cleanup(func() { check(unix.Unmount(top, unix.MNT_DETACH)) })
	return top
}

// onDiskAndInMemory gives test the path of a model that is counter(0), once on each kind of file system.
func onDiskAndInMemory(t *testing.T, test func(t *testing.T, path string)) {
	for name, on := range map[string]struct{ parent, overlay string }{
		"disk": {"/var/tmp", ""}, "overlay": {"/var/tmp", "index=off"}, "volatile overlay": {"/var/tmp", "volatile"},
		"tmpfs": {"/dev/shm", ""}, "overlay on tmpfs": {"/dev/shm", "index=off"},
	} {
		t.Run(name, func(t *testing.T) {
			folder, err := os.MkdirTemp(on.parent, "") //nolint:usetesting // it has to be on this file system
			if err != nil {
				t.Skip(err)
			}
			t.Cleanup(func() { check(os.RemoveAll(folder)) })
			path := filepath.Join(folder, "model.safetensors")
			if on.overlay != "" {
				path = filepath.Join(overlay(t, folder, on.overlay), "model.safetensors")
			}
			check(os.WriteFile(path, modeltest.Safetensors(counter(0)), 0o600))
			test(t, path)
		})
	}
}

// mapCounter returns a function that adds one to such a model through a shared mapping, as numpy.memmap does.
func mapCounter(path string) (increment, unmap func()) {
	f := must(os.OpenFile(path, os.O_RDWR, 0))
	mapped := must(unix.Mmap(int(f.Fd()), 0, int(must(f.Stat()).Size()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
	check(f.Close())
	value := mapped[len(mapped)-1] // after a read, tmpfs takes no fault for the write
	return func() { value++; mapped[len(mapped)-1] = value }, func() { check(unix.Munmap(mapped)) }
}

func TestWriteThroughAMappingNeverGivesOldWeights(t *testing.T) {
	onDiskAndInMemory(t, func(t *testing.T, path string) {
		k, dev := newKeeper(t, 0), simulated(t, "{}")
		want := func(value byte) {
			t.Helper()
			for _, attached := range []bool{false, true} {
				set := k.load(dev, path, attached)
				wantTensors(t, set, counter(value))
				check(set.Close())
			}
			k.wantEntries(1)
		}
		want(0)
		for value := byte(0); value < 4; value += 2 {
			increment, unmap := mapCounter(path)
			increment()
			want(value + 1)
			increment() // on a page that it has made dirty already
			unmap()
			want(value + 2)
		}
	})
}

func TestWriteThroughAMappingDuringALoadIsAnError(t *testing.T) {
	onDiskAndInMemory(t, func(t *testing.T, path string) {
		increment, unmap := mapCounter(path)
		defer unmap()
		increment()
		dev, once := simulated(t, "{}"), sync.OnceFunc(increment)
		if _, err := weights.Load(t.Context(), dev, path, &weights.Options{Progress: func(int64, int64) { once() }}); !errors.Is(err, weights.ErrChanged) {
			t.Errorf("got %v", err)
		}
		wantTensors(t, load(t, dev, path, nil), counter(2)) // a writer at rest is no error
	})
}

func TestWriterThatComesAndGoesDuringALoadIsAnError(t *testing.T) {
	onDiskAndInMemory(t, func(t *testing.T, path string) {
		once := sync.OnceFunc(func() {
			increment, unmap := mapCounter(path)
			increment()
			unmap()
		})
		if _, err := weights.Load(t.Context(), simulated(t, "{}"), path, &weights.Options{Progress: func(int64, int64) { once() }}); !errors.Is(err, weights.ErrChanged) {
			t.Errorf("got %v", err)
		}
	})
}

// bytesRead counts what this process has read so far, from any file.
func bytesRead(t *testing.T) (n int64) {
	counts, err := os.ReadFile("/proc/self/io")
	if err != nil {
		t.Skip(err)
	}
	if must(fmt.Sscanf(string(counts), "rchar: %d", &n)); n == 0 {
		t.Skip("this kernel counts no reads")
	}
	return n
}

func TestOrdinaryChangeIsNotBlamedOnAMapping(t *testing.T) {
	onDiskAndInMemory(t, func(t *testing.T, path string) {
		opts := newKeeper(t, 0).options()
		opts.Progress = func(done, total int64) {
			if done == total {
				check(os.Truncate(path, 0))
			}
		}
		if _, err := weights.Load(t.Context(), simulated(t, "{}"), path, opts); !errors.Is(err, weights.ErrChanged) || !strings.Contains(err.Error(), "now has 0") {
			t.Errorf("got %v", err)
		}
	})
}

func TestAttachingReadsOnlyFilesInMemory(t *testing.T) {
	var fs unix.Statfs_t
	if err := unix.Statfs("/var/tmp", &fs); err != nil || fs.Type != unix.EXT4_SUPER_MAGIC && fs.Type != unix.XFS_SUPER_MAGIC {
		t.Skip("/var/tmp may not be on a disk")
	}
	onDiskAndInMemory(t, func(t *testing.T, path string) {
		const size = 4 << 20
		check(os.WriteFile(path, modeltest.Safetensors(modeltest.Random("w", "U8", size, size)), 0o600))
		k, dev := newKeeper(t, 0), simulated(t, "{}")
		k.load(dev, path, false)
		before := bytesRead(t)
		k.load(dev, path, true)
		if times := (bytesRead(t) - before) / size; times > 1 || (times == 1) != strings.HasSuffix(t.Name(), "tmpfs") {
			t.Errorf("the file was read %d times", times)
		}
	})
}

func TestLayerInDoubtGetsAChecksum(t *testing.T) {
	path := filepath.Join(overlay(t, t.TempDir(), "index=off"), "w")
	check(os.WriteFile(path, []byte{0}, 0o600))
	for name, c := range map[string]struct {
		flag    int
		changed int64
	}{
		"FIEMAP is refused":       {unix.O_PATH, 1},
		"an image fixed the time": {os.O_RDONLY, 1e9},
	} {
		f := &modelfile.File{File: must(os.OpenFile(path, c.flag, 0)), Identity: modelfile.Identity{Changed: c.changed}}
		m := &modelfile.Model{Files: []*modelfile.File{f}}
		if check(errors.Join(m.Identify(t.Context()), m.Close())); f.Checksum == "" {
			t.Errorf("there is no checksum where %s", name)
		}
	}
}
