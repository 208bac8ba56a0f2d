package compression_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	. "github.com/devmem-go/devmem/compression" //nolint:revive // as in the other tests of the package
	"github.com/devmem-go/devmem/core"
	"github.com/devmem-go/devmem/devmemtest"
	"github.com/devmem-go/devmem/internal/sample"
)

// Core's own figures say what it has handed back. This asks the driver whether the GPU has got it,
// which a descriptor that was left in the host or in a spare would prevent.
func TestSleepGivesMemoryBackToTheGPU(t *testing.T) {
	const size, share = 16 << 30, 64 << 20
	if _, err := exec.LookPath("nvidia-smi"); err != nil || os.Getenv("MEMCTL_BACKEND") != "cuda" {
		t.Skip("it needs MEMCTL_BACKEND=cuda and nvidia-smi")
	}
	ctx, data := t.Context(), bytes.Repeat(sample.Weights(share/64), 64)
	dev := devmemtest.Open(t, &devmemtest.Options{Configure: func(o *core.Options) { o.Spare = true }})
	if dev.Info().Memory < 2*size {
		t.Skip("the GPU is too small")
	}
	ok := func(errs ...error) {
		if t.Helper(); errors.Join(errs...) != nil {
			t.Fatal(errs)
		}
	}
	free := func() (mib int64) {
		out, err := exec.CommandContext(ctx, "nvidia-smi", "--id=GPU-"+dev.Info().UUID, "--query-gpu=memory.free", "--format=csv,noheader,nounits").Output()
		_, bad := fmt.Sscan(string(out), &mib)
		ok(err, bad)
		return mib << 20
	}
	store := must(NewStore(ctx, dev, &StoreOptions{Type: BFloat16}))
	defer store.Close()
	for _, c := range []struct {
		name string
		kind core.AllocOption
		opts *core.SleepOptions
	}{{"ordinary", core.Label("cache"), nil}, {"sealed", core.Durable, nil}, {"packed", core.Durable, &core.SleepOptions{Store: store}}} {
		b := must(dev.Alloc(ctx, size, c.kind))
		for at := int64(0); at < size; at += share {
			ok(core.Upload(ctx, b.View(at, share), data))
		}
		if b.Traits().Durable {
			ok(b.Seal(ctx))
		}
		for !dev.Recoveries().SpareReady {
			time.Sleep(time.Millisecond)
		}
		awake, got := free(), make([]byte, share)
		ok(dev.Sleep(ctx, c.opts))
		gained := free() - awake
		if t.Logf("%s: the GPU has gained %.2f%% of the bytes", c.name, 100*float64(gained)/size); gained < size/100*99 {
			t.Fail()
		}
		if ok(core.Download(ctx, got, b.View(size-share, share)), b.Free(), dev.Trim(ctx)); !bytes.Equal(got, data) {
			t.Errorf("%s: the bytes have changed", c.name)
		}
	}
}
