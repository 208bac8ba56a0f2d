package weights_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/devmem-go/devmem/internal/modelfile/modeltest"
	"github.com/devmem-go/devmem/weights"
)

// A remoteFile is the one file of a FUSE mount whose server caches attributes, as that of an object store does.
// Its bytes can change while its times stay, even if the kernel asks for them again, which it otherwise does hourly.
type remoteFile struct {
	path   string
	direct bool // reads bypass the page cache, and may be short
	bytes  atomic.Pointer[[]byte]
	time   atomic.Uint32
}

const remoteSize = 1 << 20

// store changes the file as another machine would, to a model whose one tensor ends in last.
func (r *remoteFile) store(last byte) modeltest.Tensor {
	w := modeltest.Tensor{Name: "w", Type: "U8", Shape: []int64{remoteSize}, Data: append(make([]byte, remoteSize-1), last)}
	r.bytes.Store(new(modeltest.Safetensors(w)))
	return w
}

// mountRemote takes root. It mounts read-only, or each read would make the kernel ask for the times again.
// The mount is detached at once and reached by a descriptor, so not even a crash leaves it behind.
func mountRemote(t *testing.T, direct bool) *remoteFile {
	r, folder := &remoteFile{direct: direct}, t.TempDir()
	r.store(0)
	server, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		t.Skip("open /dev/fuse:", err)
	}
	if err := unix.Mount("remote", folder, "fuse", unix.MS_RDONLY, fmt.Sprintf("fd=%d,rootmode=40000,user_id=%d,group_id=%d", server, os.Getuid(), os.Getgid())); err != nil {
		t.Skip("mount FUSE:", errors.Join(err, unix.Close(server)))
	}
	root, err := unix.Open(folder, unix.O_PATH|unix.O_CLOEXEC, 0)
	check(errors.Join(err, unix.Unmount(folder, unix.MNT_DETACH)))
	ended := make(chan struct{})
	go func() { r.serve(server); close(ended) }()
	t.Cleanup(func() { check(unix.Close(root)); <-ended })
	r.path = fmt.Sprintf("/proc/%d/fd/%d/model.safetensors", os.Getpid(), root)

	// The kernel has to learn now that there is no poll: os.Open would ask in a way that can keep serve from running.
	fd := must(unix.Open(r.path, unix.O_RDONLY|unix.O_CLOEXEC, 0))
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	check(unix.Close(fd))
	return r
}

// serve answers until the mount is gone. The numbers and layouts are those of linux/fuse.h.
func (r *remoteFile) serve(server int) {
	const lookup, forget, getattr, open, read, statfs, initialize, interrupt, batchForget = 1, 2, 3, 14, 15, 17, 26, 36, 42
	defer unix.Close(server)
	order, in := binary.NativeEndian, make([]byte, 64<<10)
	for {
		if _, err := unix.Read(server, in); errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return
		}
		file, errno, out := *r.bytes.Load(), int32(0), any([]byte{})
		attributes := struct {
			Inode, Size uint64
			_           [4]uint64
			Nanoseconds [3]uint32
			Mode, Links uint32
			_           [5]uint32
		}{Inode: 2, Size: uint64(len(file)), Nanoseconds: [3]uint32{1, 1 + r.time.Load(), 1}, Mode: unix.S_IFREG | 0o600, Links: 1}
		switch order.Uint32(in[4:]) {
		case initialize:
			out = [16]uint32{7, 31}
		case lookup:
			out = must(binary.Append(must(binary.Append(nil, order, [5]uint64{2, 3: 3600})), order, attributes))
		case getattr:
			out = must(binary.Append(order.AppendUint64(order.AppendUint64(nil, 3600), 0), order, attributes))
		case statfs:
			out = [80]byte{}
		case open:
			out = [4]uint32{2: map[bool]uint32{true: 1}[r.direct]}
		case read:
			file = file[min(int(order.Uint64(in[48:])), len(file)):]
			if file = file[:min(int(order.Uint32(in[56:])), len(file))]; r.direct {
				file = file[:min(64<<10, len(file))]
			}
			out = file
		case forget, interrupt, batchForget:
			continue
		default:
			errno = -int32(unix.ENOSYS)
		}
		header := must(binary.Append(nil, order, [2]int32{int32(16 + binary.Size(out)), errno}))
		_, _ = unix.Write(server, must(binary.Append(append(header, in[8:16]...), order, out))) // the caller may have gone
	}
}

func TestChangeByAnotherMachineNeverGivesOldWeights(t *testing.T) {
	for name, direct := range map[string]bool{"cached": false, "direct": true} {
		t.Run(name, func(t *testing.T) {
			r, k, dev := mountRemote(t, direct), newKeeper(t, 0), simulated(t, "{}")
			for last := range byte(2) {
				w := r.store(last)
				wantTensors(t, load(t, dev, r.path, nil), w)
				for _, attached := range []bool{false, true} {
					set := k.load(dev, r.path, attached)
					wantTensors(t, set, w)
					check(set.Close())
				}
				k.wantEntries(1)
			}
		})
	}
}

func TestPythonSeesAChangeByAnotherMachine(t *testing.T) {
	python, r, k := needPython(t), mountRemote(t, true), newKeeper(t, 0)
	k.load(simulated(t, "{}"), r.path, false)
	for last, want := range []string{"['w']", "NotKeptError"} {
		r.store(byte(last))
		cmd := exec.CommandContext(t.Context(), python, "-B", "-c", "import devmem, sys; print(list(devmem.attach(*sys.argv[1:])))", k.socket, r.path)
		cmd.Dir = "../python"
		if out, _ := cmd.CombinedOutput(); !strings.Contains(string(out), want) {
			t.Errorf("got %s, want %s", out, want)
		}
	}
}

func TestChangeByAnotherMachineDuringALoadLeavesNoEntry(t *testing.T) {
	r, k := mountRemote(t, true), newKeeper(t, 0)
	opts := k.options()
	opts.Progress = func(int64, int64) { r.store(1) }
	if _, err := weights.Load(t.Context(), simulated(t, "{}"), r.path, opts); !errors.Is(err, weights.ErrChanged) {
		t.Errorf("got %v", err)
	}
	k.load(simulated(t, "{}"), r.path, false)
}

func TestChangeByAnotherMachineDuringALoadIsAnError(t *testing.T) {
	r := mountRemote(t, false)
	opts := &weights.Options{Progress: func(done, total int64) { r.time.Store(uint32(done / total)) }}
	if _, err := weights.Load(t.Context(), simulated(t, "{}"), r.path, opts); !errors.Is(err, weights.ErrChanged) {
		t.Errorf("got %v", err)
	}
}

func TestRemoteFileCostsNoChecksumWithoutAKeeper(t *testing.T) {
	r, dev := mountRemote(t, false), simulated(t, "{}")
	for _, dead := range []string{"", newSocket(t)} {
		before := bytesRead(t)
		load(t, dev, r.path, &weights.Options{Keeper: dead})
		if times := (bytesRead(t) - before) / remoteSize; times != 1 {
			t.Errorf("with the keeper %q the file was read %d times", dead, times)
		}
	}
}
