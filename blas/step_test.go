package blas

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/devmem-go/devmem/core"
	"github.com/devmem-go/devmem/core/half"
	"github.com/devmem-go/devmem/plugins"
)

// BenchmarkStep times a model's step on a GPU, with automatic graphs and without: 128 layers, each
// a product of one row by a matrix of bfloat16, and two small kernels.
func BenchmarkStep(b *testing.B) {
	const layers, width = 128, 1024
	for _, graphs := range []bool{false, true} {
		b.Run(fmt.Sprint("auto_graphs=", graphs), func(b *testing.B) {
			var log bytes.Buffer
			ctx := b.Context()
			dev, err := core.Open(ctx, plugins.Backend{Name: "cuda", Self: true}, &core.Options{
				Settings: map[string]any{"auto_graphs": graphs}, Logger: hclog.New(&hclog.LoggerOptions{Level: hclog.Debug, Output: &log}),
			})
			if err != nil {
				b.Skip(err)
			}
			defer dev.Close()
			h, s, saxpy := must(New(ctx, dev, nil)), must(dev.NewStream(ctx)), must(must(dev.Builtins(ctx)).Kernel("saxpy"))
			w := Matrix[half.BFloat16]{Data: must(dev.Alloc(ctx, 2*width*width)), Rows: width, Cols: width}
			x := Matrix[half.BFloat16]{Data: must(dev.Alloc(ctx, 2*width)), Rows: 1, Cols: width}
			y := Matrix[float32]{Data: must(dev.Alloc(ctx, 4*width)), Rows: 1, Cols: width}
			sum, got := must(dev.Alloc(ctx, 4*width)), make([]float32, width)
			shape := core.Shape{Grid: core.Dim{X: width / 256}, Block: core.Dim{X: 256}}
			step := func() {
				err = errors.Join(err, s.Fill(sum, float32(0)))
				for range layers {
					err = errors.Join(err, Gemm(ctx, h, s, 1, x, w, 0, y),
						s.Launch(saxpy, shape, float32(1), y.Data, sum, sum, uint64(width)), s.Launch(saxpy, shape, float32(2), y.Data, sum, sum, uint64(width)))
				}
				err = errors.Join(err, s.Sync(ctx))
			}
			err = errors.Join(s.Fill(w.Data, half.NewBFloat16(1)), s.Fill(x.Data, half.NewBFloat16(1)))
			for range 50 {
				step()
			}
			for b.Loop() {
				step()
			}
			if err := errors.Join(err, core.Download(ctx, got, sum), dev.Close()); err != nil || got[width-1] != 3*layers*width {
				b.Fatalf("the sum is %v: %v", got[width-1], err)
			}
			if used := regexp.MustCompile(`automatic graphs.* refused=0 replays=[1-9].*`).Find(log.Bytes()); graphs != (used != nil) {
				b.Fatalf("the log has:\n%s", &log)
			} else if graphs {
				b.Logf("%s", used)
			}
		})
	}
}
