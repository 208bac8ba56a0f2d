package opencl

import (
	"bytes"
	"errors"
	"testing"

	"github.com/devmem-go/devmem/backend/sim"
	"github.com/devmem-go/devmem/core"
	"github.com/devmem-go/devmem/internal/sample"
)

func TestCopiesAndEventsReachAnotherBackend(t *testing.T) {
	ctx, data := t.Context(), sample.Weights(5<<20+2)
	ours, other := newRig(t, nil).dev, (&rig{T: t}).open(sim.Backend{}).dev
	for near, far := range map[*core.Device]*core.Device{ours: other, other: ours} {
		s, errNear := near.NewStream(ctx)
		theirs, errFar := far.NewStream(ctx)
		check(t, errors.Join(errNear, errFar))
		for _, kind := range []core.AllocOption{core.Label("ordinary"), core.Pinned} {
			here, errHere := near.Alloc(ctx, int64(len(data)))
			there, errThere := far.Alloc(ctx, int64(len(data)), kind)
			check(t, errors.Join(errHere, errThere, core.Upload(ctx, here, data), theirs.Fill(there, byte(1))))
			filled, err := theirs.Record()
			got := make([]byte, len(data))
			check(t, errors.Join(err, s.Wait(filled), s.Copy(there, here), s.Fill(here, byte(2)), s.Copy(here, there), core.Download(ctx, got, here)))
			if check(t, errors.Join(here.Free(), there.Free())); !bytes.Equal(got, data) {
				t.Errorf("the bytes that %s copied to %v memory of %s and back have changed", near.Info().Name, kind, far.Info().Name)
			}
		}
	}
}
