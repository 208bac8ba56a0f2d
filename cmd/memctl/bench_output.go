package main

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/schollz/progressbar/v3"

	"github.com/devmem-go/devmem/cmd/memctl/internal/bench"
	"github.com/devmem-go/devmem/internal/size"
)

// benchMetrics says how each figure is shown, to people and to benchstat. The rest are only in JSON.
var benchMetrics = []struct {
	metric bench.Metric
	text   func(float64) string
	unit   string
	factor float64 // from the figure to the unit
}{
	{bench.Seconds, timeText, "ns/op", 1e9},
	{bench.Bandwidth, bandwidthText, "MB/s", 1e-6},
	{bench.HeapBytes, inWords("%s B of heap"), "B/op", 1},
	{bench.Allocs, inWords("%s allocations"), "allocs/op", 1},
	{bench.Ratio, inWords("ratio %s"), "ratio", 1},
	{bench.CPU, func(x float64) string { return digits(100*x, 3) + "% of a core" }, "core-%", 100},
	{bench.ThreadsBefore, inWords("%s threads before"), "threads-before", 1},
	{bench.ThreadsDuring, inWords("%s during"), "threads-during", 1},
	{bench.WakeSeconds, after("all woke within", timeText), "wake-ns", 1e9},
	{bench.BestSeconds, after("at best", timeText), "best-ns/op", 1e9},
	{bench.ReservedRatio, inWords("reserved %s times"), "reserved/live", 1},
	{bench.PeakLive, after("peak", func(x float64) string { return digits(x/(1<<20), 3) + " MiB" }), "live-B", 1},
	{bench.Refusals, inWords("%s refusals"), "refusals", 1},
	{bench.PackBandwidth, after("pack", bandwidthText), "pack-MB/s", 1e-6},
	{bench.UnpackBandwidth, after("unpack", bandwidthText), "unpack-MB/s", 1e-6},
	{bench.ParkBandwidth, after("park", bandwidthText), "park-MB/s", 1e-6},
	{bench.LinkBandwidth, after("pinned copy", bandwidthText), "link-MB/s", 1e-6},
	{bench.FirstSleepSeconds, after("first sleep", timeText), "first-sleep-ns", 1e9},
	{bench.SleepSeconds, after("later ones at most", timeText), "sleep-ns", 1e9},
	{bench.Stalls, inWords("%s stalls"), "stalls", 1},
	{bench.PauseSeconds, after("kernel paused at most", timeText), "pause-ns", 1e9},
	{bench.PlainBandwidth, after("plain", bandwidthText), "plain-MB/s", 1e-6},
	{bench.Gain, inWords("gain %s"), "gain", 1},
	{bench.ProbeGain, inWords("%s by Probe"), "probe-gain", 1},
	{bench.LossSeconds, after("loss seen after", timeText), "loss-ns", 1e9},
	{bench.RecoverSeconds, after("Recover", timeText), "recover-ns", 1e9},
	{bench.WaitedSeconds, after("of which waiting for the old device", timeText), "waited-ns", 1e9},
	{bench.ReplaySeconds, after("first replay done after", timeText), "replay-ns", 1e9},
}

// digits writes x with no exponent, and no decimals past n significant digits.
func digits(x float64, n int) string {
	if x == math.Trunc(x) {
		return strconv.FormatFloat(x, 'f', 0, 64)
	}
	return strconv.FormatFloat(x, 'f', max(n-1-int(math.Floor(math.Log10(x))), 0), 64)
}

func inWords(format string) func(float64) string {
	return func(x float64) string { return fmt.Sprintf(format, digits(x, 3)) }
}

func after(words string, text func(float64) string) func(float64) string {
	return func(x float64) string { return words + " " + text(x) }
}

func timeText(seconds float64) string {
	x, units := seconds*1e9, []string{"ns", "us", "ms", "s"}
	for x >= 999.5 && len(units) > 1 {
		x, units = x/1000, units[1:]
	}
	return digits(x, 3) + " " + units[0]
}

func bandwidthText(x float64) string {
	if x < 1e9 {
		return digits(x/1e6, 3) + " MB/s"
	}
	return digits(x/1e9, 3) + " GB/s"
}

// benchCells returns a result's time, its bandwidth, and all else that there is to say.
func benchCells(r bench.Result) []string {
	switch r.Status {
	case bench.Fail:
		return []string{"", "", "FAIL: " + r.Detail}
	case bench.Skip:
		return []string{"", "", "skip: " + r.Detail}
	}
	texts := make([]string, len(benchMetrics))
	for i, m := range benchMetrics {
		if x, ok := r.Figures[m.metric]; ok {
			texts[i] = m.text(x)
		}
	}
	return []string{texts[0], texts[1], joinFilled(texts[2:])}
}

func joinFilled(texts []string) string {
	return strings.Join(slices.DeleteFunc(texts, func(s string) bool { return s == "" }), ", ")
}

// benchProgress gives a terminal a bar, which erase removes, and anything else a line for each result.
func benchProgress(w io.Writer, total int) (show func(bench.Result), erase func()) {
	if !takesBar(w) {
		done := 0
		return func(r bench.Result) {
			done++
			printLine(w, "%d/%d %s: %s", done, total, r.Name, joinFilled(benchCells(r)))
		}, func() {}
	}
	bar := progressbar.NewOptions(total,
		progressbar.OptionSetWriter(w),
		progressbar.OptionSetWidth(20),
		progressbar.OptionShowCount(),
		progressbar.OptionSetPredictTime(false), // measurements differ too much in length
		progressbar.OptionSetRenderBlankState(true),
		progressbar.OptionClearOnFinish())
	return func(bench.Result) { _ = bar.Add(1) }, func() { _ = bar.Clear() }
}

func workText(w bench.Work) string {
	switch {
	case w.Bytes == 0:
		return strconv.Itoa(w.Ops)
	case w.Ops == 1:
		return size.Format(w.Bytes)
	}
	return fmt.Sprintf("%d x %s", w.Ops, size.Format(w.Bytes))
}

func printBenchTable(w io.Writer, r benchReport, place string) error {
	printLine(w, "%s (%s), %s, %s, %.1fs", r.Backend, place, joinFilled([]string{r.Device, r.Driver}), english.Plural(r.Cores, "core", ""), r.Seconds)
	if r.Scale == bench.Small {
		printLine(w, "The scale is small: WORK gives the true sizes, which may be below those in the names.")
	}
	if r.Checked {
		printLine(w, "The times include checking the order of commands.")
	}
	rows := [][]string{{"NAME", "WORK", "EACH", "BANDWIDTH", "NOTES"}}
	for _, result := range r.Results {
		rows = append(rows, append([]string{result.Name, workText(result.Work)}, benchCells(result)...))
	}
	var table bytes.Buffer
	if err := printTable(&table, rows); err != nil {
		return err
	}
	fmt.Fprintln(w)
	for line := range strings.Lines(table.String()) {
		fmt.Fprintln(w, strings.TrimRight(line, " \n"))
	}
	return nil
}

// printBenchmarkLines prints a line for each sample, in the format of go test -bench.
func printBenchmarkLines(w io.Writer, r benchReport) {
	printLine(w, "goos: %s", runtime.GOOS)
	printLine(w, "goarch: %s", runtime.GOARCH)
	printLine(w, "backend: %s", r.Backend)
	printLine(w, "device: %s", r.Device)
	printLine(w, "scale: %s", r.Scale)
	for _, result := range r.Results {
		name := fmt.Sprintf("Benchmark%s%s-%d", strings.ToUpper(result.Name[:1]), result.Name[1:], r.Cores)
		if result.Status != bench.Pass {
			printLine(w, "--- %s: %s: %s", strings.ToUpper(string(result.Status)), name, result.Detail)
		}
		for _, sample := range result.Samples {
			fmt.Fprintf(w, "%s\t%d", name, result.Work.Runs*result.Work.Ops)
			for _, m := range benchMetrics {
				if x, ok := sample[m.metric]; ok {
					fmt.Fprintf(w, "\t%s %s", digits(x*m.factor, 4), m.unit)
				}
			}
			fmt.Fprintln(w)
		}
	}
}
