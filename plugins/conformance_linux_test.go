package plugins_test

import (
	"regexp"
	"testing"

	"github.com/devmem-go/devmem/conformance"
)

func TestConformance(t *testing.T) {
	parts := map[string]string{"whole": ""}
	if testing.Short() {
		// The cases left out reach the plugin by much the same calls as these.
		parts = map[string]string{
			"commands": "^(kernel|graph)/|^transfer/(copy|runs|rows-with-a)",
			"order":    "^(event|lifetime)/|^order/(backlog|streams|full-queue)",
			"faults":   "^errors/(refused|trap|polling|flag)|^recovery/(durable-and-pinned|spare-is-warm)",
		}
	}
	overlap(t)
	for name, pattern := range parts {
		t.Run(name, func(t *testing.T) {
			overlap(t)
			noLeaks(t)
			report, err := conformance.Run(t.Context(), conformance.Harness{
				Backend: self("sim"), Name: "sim", Filter: regexp.MustCompile(pattern).MatchString,
			})
			check(t, err)
			for _, c := range report.Cases {
				if c.Status != conformance.Pass {
					t.Errorf("%s: %s: %s", c.Name, c.Status, c.Detail)
				}
			}
			if report.Passed == 0 {
				t.Error("no case ran")
			}
		})
	}
}

// Without the simulator's checks and declarations, core notes a command before the ring has it.
func TestConformanceOfABackendLikeAGPU(t *testing.T) {
	pattern := "^(kernel|graph|event|lifetime|order|errors|recovery|pool|sleep|resize|peer)/"
	if testing.Short() {
		pattern = "^lifetime/"
	}
	overlap(t)
	noLeaks(t)
	report, err := conformance.Run(t.Context(), conformance.Harness{Backend: self("gpu-like"), Name: "gpu-like", Filter: regexp.MustCompile(pattern).MatchString})
	check(t, err)
	for _, c := range report.Cases {
		if c.Status == conformance.Fail {
			t.Errorf("%s: %s", c.Name, c.Detail)
		}
	}
	if report.Passed == 0 {
		t.Error("no case ran")
	}
}
