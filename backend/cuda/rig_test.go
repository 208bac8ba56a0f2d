package cuda_test

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/devmem-go/devmem/backend/cuda"
	"github.com/devmem-go/devmem/core/driver"
	"github.com/devmem-go/devmem/internal/shm"
)

// holdLimit ends a hold that a failing test never releases.
const holdLimit = 5 * time.Second

// A rig is an open GPU with the sample kernels. Its methods end the test on an error.
type rig struct {
	testing.TB
	dev    driver.Device
	close  func() error
	lost   chan error
	sample driver.Module
	pins   []*shm.Region
}

// firstOpen leaves a device open, so that the tests share one context. Making one
// takes a second.
var firstOpen = sync.OnceValue(func() error { return open(context.Background(), 0, "") })

func open(ctx context.Context, index int, settings string) error {
	_, err := cuda.Backend{}.Open(ctx, driver.OpenRequest{Index: index, Settings: []byte(settings), Logger: hclog.NewNullLogger(), Lost: func(error) {}})
	return err
}

func needGPU(t testing.TB) {
	t.Helper()
	_, err := cuda.Backend{}.Devices(t.Context(), driver.DevicesRequest{Logger: hclog.NewNullLogger()})
	if errors.Is(err, driver.ErrNoDevice) {
		t.Skip(err)
	}
	if err := firstOpen(); err != nil {
		t.Fatal(err)
	}
}

func openGPU(t testing.TB) *rig {
	t.Helper()
	needGPU(t)
	return openLogged(t, hclog.NewNullLogger())
}

func openLogged(t testing.TB, logger hclog.Logger) *rig {
	t.Helper()
	return openBackend(t, cuda.Backend{}, logger)
}

func openBackend(t testing.TB, backend driver.Backend, logger hclog.Logger) *rig {
	t.Helper()
	r := &rig{TB: t, lost: make(chan error, 2)}
	dev, err := backend.Open(t.Context(), driver.OpenRequest{
		Logger: logger,
		Lost:   func(err error) { r.lost <- err },
	})
	r.must(err)
	r.dev, r.close = dev, sync.OnceValue(dev.Close)
	t.Cleanup(func() {
		if r.close() != nil {
			return // the GPU may still touch the pinned memory
		}
		for _, region := range r.pins {
			r.must(region.Close())
		}
	})
	r.sample = r.load(driver.LoadRequest{Code: r.file("sample.ptx")})
	return r
}

// in returns the rig for use in a subtest, which must not pin memory.
func (r *rig) in(t testing.TB) *rig {
	sub := *r
	sub.TB = t
	return &sub
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) file(name string) []byte {
	r.Helper()
	b, err := os.ReadFile("testdata/" + name)
	r.must(err)
	return b
}

func (r *rig) load(req driver.LoadRequest) driver.Module {
	r.Helper()
	m, err := r.dev.(driver.Loader).Load(r.Context(), req)
	r.must(err)
	return m
}

func (r *rig) kernel(m driver.Module, name string) driver.Kernel {
	r.Helper()
	k, err := m.Kernel(r.Context(), driver.SymbolRequest{Name: name})
	r.must(err)
	return k
}

func (r *rig) alloc(size int64) driver.Range {
	r.Helper()
	b, err := r.dev.Alloc(r.Context(), driver.AllocRequest{Size: size})
	r.must(err)
	return driver.Range{Buffer: b, Size: size}
}

func (r *rig) pin(size int64) (driver.Range, []byte) {
	r.Helper()
	page := int64(os.Getpagesize())
	pages := (size + page - 1) / page * page
	region, err := shm.New("test", pages)
	r.must(err)
	r.pins = append(r.pins, region)
	b, err := r.dev.Alloc(r.Context(), driver.AllocRequest{Size: pages, Host: &driver.HostMemory{Bytes: region.Bytes, File: region.File}})
	r.must(err)
	return driver.Range{Buffer: b, Size: size}, region.Bytes[:size]
}

func (r *rig) graph(cmds ...driver.Command) driver.Command {
	r.Helper()
	g, err := r.dev.(driver.Grapher).NewGraph(r.Context(), driver.GraphRequest{Commands: cmds})
	r.must(err)
	return driver.Command{Op: driver.OpReplay, Graph: g}
}

// A queue is a stream and the number of commands that it has taken.
type queue struct {
	driver.Stream
	rig   *rig
	count uint64
}

func (r *rig) queue() *queue {
	r.Helper()
	s, err := r.dev.NewStream(r.Context(), driver.StreamRequest{})
	r.must(err)
	return &queue{Stream: s, rig: r}
}

func (q *queue) submit(cmds ...driver.Command) {
	n, err := q.Submit(q.rig.Context(), cmds)
	if q.count += uint64(n); err != nil || n != len(cmds) {
		q.rig.Helper()
		q.rig.Fatalf("Submit took %d of %d commands: %v", n, len(cmds), err)
	}
}

func (q *queue) wait() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return q.Event().Wait(ctx, q.count)
}

func (q *queue) run(cmds ...driver.Command) {
	q.rig.Helper()
	q.submit(cmds...)
	q.rig.must(q.wait())
}

// after returns a command that waits for all that q has taken.
func (q *queue) after() driver.Command {
	return driver.Command{Op: driver.OpWait, After: driver.Point{Stream: q.Stream, Count: q.count}}
}

// hold blocks q. Its result fails the test if the hold has ended, and then ends it.
func (q *queue) hold() (release func()) {
	r := q.rig
	r.Helper()
	open, flag := r.pin(4)
	q.submit(launch(r.kernel(r.sample, "hold"), 1, open, uint64(holdLimit)), record)
	held := q.count
	return func() {
		r.Helper()
		if reached, _ := q.Event().Reached(); reached >= held {
			r.Error("something waited for the held stream")
		}
		flag[0] = 1
	}
}

var record = driver.Command{Op: driver.OpRecord}

func part(r driver.Range, offset, size int64) driver.Range {
	return driver.Range{Buffer: r.Buffer, Offset: r.Offset + offset, Size: size}
}

func move(dst, src driver.Range) driver.Command {
	return driver.Command{Op: driver.OpCopy, Dst: dst, Src: src}
}

func fill(dst driver.Range, bits uint64, size int) driver.Command {
	return driver.Command{Op: driver.OpFill, Dst: dst, Pattern: driver.Pattern{Bits: bits, Size: size}}
}

// launch runs one block. Each argument is a range or has a fixed size.
func launch(k driver.Kernel, threads int, args ...any) driver.Command {
	l := driver.Launch{Kernel: k, Grid: driver.Dim{X: 1, Y: 1, Z: 1}, Block: driver.Dim{X: threads, Y: 1, Z: 1}}
	for i, p := range k.Info().Params {
		l.Args = append(l.Args, make([]byte, p.Offset+p.Size-len(l.Args))...)
		if r, ok := args[i].(driver.Range); ok {
			l.Refs = append(l.Refs, driver.Ref{Range: r, Arg: p.Offset})
		} else if n, err := binary.Encode(l.Args[p.Offset:], binary.LittleEndian, args[i]); err != nil || n != p.Size {
			panic("an argument of the wrong size")
		}
	}
	return driver.Command{Op: driver.OpLaunch, Launch: l}
}

func (r *rig) add(sum driver.Range, n uint32) driver.Command {
	return launch(r.kernel(r.sample, "add"), 1, uint8(0), sum, n)
}

func randomize(b []byte, seed byte) { _, _ = rand.NewChaCha8([32]byte{seed}).Read(b) }

var (
	u32 = binary.LittleEndian.Uint32
	u64 = binary.LittleEndian.Uint64
)

// bothWays runs a test with commands as they are, and with them in a graph.
func bothWays(t *testing.T, test func(r *rig, run func(...driver.Command))) {
	needGPU(t)
	t.Run("stream", func(t *testing.T) {
		r := openGPU(t)
		test(r, r.queue().run)
	})
	t.Run("graph", func(t *testing.T) {
		r := openGPU(t)
		q := r.queue()
		test(r, func(cmds ...driver.Command) { q.run(r.graph(cmds...)) })
	})
}
