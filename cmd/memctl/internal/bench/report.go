package bench

import "slices"

// A Report is the result of [Run]. Its JSON keys are those of memctl bench --json.
type Report struct {
	Device  string   `json:"device"`
	Driver  string   `json:"driver"`
	Cores   int      `json:"cores"`   // that Go may use
	Checked bool     `json:"checked"` // core checked the order of commands, which takes time
	Scale   Scale    `json:"scale"`   // Full or Small
	Seconds float64  `json:"seconds"`
	Results []Result `json:"results"`
}

// A Status says how a measurement ended.
type Status string

// A measurement passes if its work gave the right results, however slowly.
const (
	Pass Status = "pass"
	Fail Status = "fail"
	Skip Status = "skip"
)

// A Result is one measurement's.
type Result struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"` // why it failed or was skipped
	Work   Work   `json:"work"`

	// Samples has an element for each repetition, and Figures their medians. Both are
	// empty unless the measurement passed.
	Figures Figures   `json:"figures"`
	Samples []Figures `json:"samples"`
}

// Work says how much a measurement does. Its time is that of the median run.
type Work struct {
	Warmups int   `json:"warmups"` // runs that are not timed
	Runs    int   `json:"runs"`
	Ops     int   `json:"ops"`          // operations in a run
	Bytes   int64 `json:"bytes_per_op"` // or 0
}

// A Metric names a figure.
type Metric string

// The metrics. A measurement has those that apply to it.
const (
	Seconds       Metric = "seconds_per_op"
	Bandwidth     Metric = "bytes_per_second"
	Allocs        Metric = "heap_allocs_per_op"
	HeapBytes     Metric = "heap_bytes_per_op"
	Ratio         Metric = "compression_ratio"
	CPU           Metric = "cpu_cores" // 1 is a whole core
	ThreadsBefore Metric = "threads_before"
	ThreadsDuring Metric = "threads_during"
	WakeSeconds   Metric = "wake_seconds" // from the first waiter's waking to the last's

	BestSeconds Metric = "best_seconds_per_op"

	PeakLive      Metric = "peak_live_bytes"
	Limit         Metric = "limit_bytes"        // or 0
	ReservedRatio Metric = "reserved_over_live" // of their peaks
	Refusals      Metric = "refusals"

	PackBandwidth   Metric = "pack_bytes_per_second"
	UnpackBandwidth Metric = "unpack_bytes_per_second"
	ParkBandwidth   Metric = "park_bytes_per_second"
	LinkBandwidth   Metric = "link_bytes_per_second" // of a pinned copy

	FirstSleepSeconds Metric = "first_sleep_seconds" // which includes pinning
	SleepSeconds      Metric = "sleep_seconds"       // the slowest of the later ones
	Stalls            Metric = "stalls"              // runs that outlasted the kernel beside them
	PauseSeconds      Metric = "pause_seconds"       // the longest that this kernel stood still

	PlainBandwidth Metric = "plain_bytes_per_second" // of the same work in plain memory, or within one device
	Gain           Metric = "gain"
	ProbeBandwidth Metric = "probe_plain_bytes_per_second"
	ProbeGain      Metric = "probe_gain" // as compression.Probe estimates it

	LossSeconds    Metric = "loss_seconds"    // from the fault until it is seen
	RecoverSeconds Metric = "recover_seconds" // from then until Recover returns
	ReplaySeconds  Metric = "replay_seconds"  // from then until the first replay has run
	WaitedSeconds  Metric = "waited_seconds"  // the part of Recover that waits for the lost device to stop
	OpenSeconds    Metric = "open_seconds"
	FillSeconds    Metric = "fill_seconds"
	VerifySeconds  Metric = "verify_seconds"
)

// Figures are what a measurement found.
type Figures map[Metric]float64

func medians(samples []Figures) Figures {
	all := Figures{}
	for metric := range samples[0] {
		values := make([]float64, len(samples))
		for i, s := range samples {
			values[i] = s[metric]
		}
		all[metric] = median(values)
	}
	return all
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
