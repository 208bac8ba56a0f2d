package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/devmem-go/devmem/backend/sim"
	"github.com/devmem-go/devmem/configs"
	"github.com/devmem-go/devmem/core"
	"github.com/devmem-go/devmem/devmemtest"
)

func TestMain(m *testing.M) {
	configs.ServeBuiltins()
	os.Exit(m.Run())
}

var targets = []string{"sm_80", "sm_90a"}

func mustCompile(t testing.TB, name, target string) *kernel {
	k, err := compiled(name, target)
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func simulator(t testing.TB, seed int, allowLoss bool) *core.Device {
	return devmemtest.Open(t, &devmemtest.Options{Backend: sim.Backend{}, AllowLoss: allowLoss, Configure: func(o *core.Options) {
		o.Settings = map[string]any{"faults": map[string]any{"seed": seed}}
	}})
}

// With MEMCTL_BACKEND=cuda it runs on the GPU.
func TestKernelsMatchTheCPU(t *testing.T) {
	for _, target := range targets {
		t.Run(target, func(t *testing.T) {
			dev := devmemtest.Open(t, nil)
			if gpu := dev.Info().Architecture; target == "sm_90a" && strings.HasPrefix(gpu, "sm_") && gpu != "sm_90" {
				t.Skip("the device is", gpu)
			}
			var out strings.Builder
			if err := run(t.Context(), &out, dev, target); err != nil || strings.Count(out.String(), "values match the CPU") != 2 {
				t.Errorf("run = %v, after:\n%s", err, &out)
			}
		})
	}
}

// The simulator models how tensor cores round, so a rare value is one step away.
func TestSimulatorGivesTheGPUsResults(t *testing.T) {
	gpu := devmemtest.Open(t, nil)
	if gpu.Info().Driver == "" || gpu.Info().Architecture != "sm_90" {
		t.Skip("it needs MEMCTL_BACKEND=cuda, and a GPU that is sm_90")
	}
	for _, target := range targets {
		for _, job := range []*job{matmulJob(100, 144, 208), attentionJob(2, 150)} {
			k := mustCompile(t, job.kernel, target)
			want, errGPU := job.run(t.Context(), gpu, k)
			got, err := job.run(t.Context(), simulator(t, 1, false), k)
			if err := errors.Join(errGPU, err); err != nil {
				t.Fatal(err)
			}
			values, differ := make([]float64, len(want)), 0
			for i, x := range want {
				if values[i] = value(x); got[i] != x {
					differ++
				}
			}
			t.Logf("%s for %s: %d of %d values differ", job.kernel, target, differ, len(want))
			if err := check(got, values); err != nil || differ > len(want)/100 {
				t.Errorf("%s for %s is too far from the GPU's: %v", job.kernel, target, err)
			}
		}
	}
}

func TestEdgesUnderOtherSchedules(t *testing.T) {
	for seed, job := range []*job{matmulJob(1, 16, 16), matmulJob(65, 80, 48), matmulJob(64, 64, 160), attentionJob(1, 1), attentionJob(3, 33), attentionJob(1, 129)} {
		for _, target := range targets {
			got, err := job.run(t.Context(), simulator(t, seed+1, false), mustCompile(t, job.kernel, target))
			if err == nil {
				err = check(got, job.want())
			}
			if err != nil {
				t.Errorf("%s of %v for %s: %v", job.kernel, job.numbers, target, err)
			}
		}
	}
}

func TestCheckSeesAWrongValue(t *testing.T) {
	const one = 0x3f80
	for x, right := range map[uint16]bool{one: true, one + 2: false, 0x7fff: false} {
		if err := check([]uint16{x}, []float64{1}); (err == nil) != right {
			t.Errorf("%#x: %v", x, err)
		}
	}
}

// Each bug is planted in Triton's code, and is reported with its line of Python whichever warp runs first.
func TestSimulatorReportsMissingWaits(t *testing.T) {
	seeds := 3
	if testing.Short() {
		seeds = 1
	}
	for _, bug := range []struct{ kernel, target, from, to, want string }{
		{"matmul", "sm_80", `cp.async.wait_group\s+2;`, "cp.async.wait_group 3;", "has not yet waited for"},
		{"matmul", "sm_90a", `cp.async.wait_group\s+2;`, "", "has not yet waited for"},
		{"attention", "sm_80", `cp.async.commit_group;`, "", "has not yet waited for"},
		{"matmul", "sm_80", `(cp.async.wait_group\s+2;)\s+(bar.sync\s+0;)`, "$2 $1", "has not yet waited for|a race on shared memory"},
		{"matmul", "sm_90a", `wgmma.wait_group.sync.aligned 0;`, "", "no wgmma.wait_group has waited for"},
		{"attention", "sm_90a", `wgmma.wait_group.sync.aligned 0;`, "wgmma.wait_group.sync.aligned 1;", "no wgmma.wait_group has waited for"},
		{"attention", "sm_90a", `wgmma.commit_group.sync.aligned;`, "", "no wgmma.commit_group"},
	} {
		job, k := map[string]*job{"matmul": matmulJob(64, 64, 96), "attention": attentionJob(1, 64)}[bug.kernel], mustCompile(t, bug.kernel, bug.target)
		planted := regexp.MustCompile(bug.from).ReplaceAll(k.code, []byte(bug.to))
		if bytes.Equal(planted, k.code) {
			t.Fatalf("%s for %s has no %s", bug.kernel, bug.target, bug.from)
		}
		k.code = planted
		for seed := range seeds {
			_, err := job.run(t.Context(), simulator(t, seed, true), k)
			if !errors.Is(err, core.ErrDeviceLost) || !regexp.MustCompile(`kernels\.py:\d+.*(`+bug.want+`)`).MatchString(err.Error()) {
				t.Errorf("%+v, seed %d: %v", bug, seed, err)
			}
		}
	}
}

// BenchmarkKernels includes loading the code and moving the data. The simulator has every check on.
func BenchmarkKernels(b *testing.B) {
	for _, job := range []*job{matmulJob(512, 512, 512), attentionJob(8, 512)} {
		for _, target := range targets {
			b.Run(fmt.Sprint(job.kernel, "/", target), func(b *testing.B) {
				dev, k := devmemtest.Open(b, nil), mustCompile(b, job.kernel, target)
				for b.Loop() {
					if _, err := job.run(b.Context(), dev, k); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
