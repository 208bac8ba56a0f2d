//go:build race

package staging

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestRaceDetectorSeesAFillReadItsSource(t *testing.T) {
	if os.Getenv("DEVMEM_TEST_RACE") != "" {
		slot, src, done := make([]byte, slotSize), make([]byte, slotSize), make(chan struct{})
		go func() { src[slotSize/2]++; close(done) }()
		copyPastCaches(slot, src)
		<-done
		return
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "DEVMEM_TEST_RACE=1", "GORACE=")
	if out, _ := cmd.CombinedOutput(); !strings.Contains(string(out), "DATA RACE") {
		t.Errorf("a write during the fill went unreported:\n%s", out)
	}
}
