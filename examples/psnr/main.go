// Psnr compares two Y4M videos, and prints what ffmpeg's psnr filter does: a line for
// each frame, and then the averages. It runs on a GPU if there is one and otherwise on
// the simulator, unless MEMCTL_BACKEND says which.
//
//	go run ./examples/psnr reference.y4m distorted.y4m
//	ffmpeg -i distorted.mp4 -f yuv4mpegpipe - | go run ./examples/psnr reference.y4m -
//
// meter.go is the pipeline on the device, and input.go fills its pinned frames. y4m.go,
// levels.go and report.go are plain Go.
//
// A video is mono, 4:1:1, 4:2:0, 4:2:2 or 4:4:4, of 8 to 16 bits, with at most 32,768 pixels a side and
// 256 MiB a frame. Unlike ffmpeg, psnr refuses videos of different lengths, rates or formats. If only one has
// XCOLORRANGE=FULL, the reference is converted to the other's range, as ffmpeg 9 does it. Of two pipes from one
// producer, either may be ahead by 1 GiB or 4,096 frames, and a producer that gets further ahead waits for ever.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"slices"

	"github.com/devmem-go/devmem/configs"
	"github.com/devmem-go/devmem/core"
)

func main() {
	configs.ServeBuiltins()
	log.SetFlags(0)
	log.SetPrefix("psnr: ")
	flag.Usage = func() {
		log.Print("usage: psnr REFERENCE DISTORTED, each a Y4M file or pipe; one may be - for standard input")
	}
	if flag.Parse(); flag.NArg() != 2 || flag.Arg(0) == "-" && flag.Arg(1) == "-" {
		flag.Usage()
		os.Exit(2)
	}
	ctx := context.Background()
	dev, err := configs.Open(ctx)
	if err == nil {
		err = errors.Join(run(ctx, os.Stdout, dev, flag.Arg(0), flag.Arg(1)), dev.Close())
	}
	if err != nil {
		log.Fatal(err)
	}
}

// run prints the averages only if every frame was compared.
func run(ctx context.Context, out io.Writer, dev *core.Device, reference, distorted string) (err error) {
	if info := dev.Info(); !slices.Contains(info.CodeFormats, "ptx") {
		return fmt.Errorf("device %q does not run PTX; set MEMCTL_BACKEND to cuda or sim", info.Name)
	}
	a, b := startInput(ctx, dev, reference), startInput(ctx, dev, distorted)
	defer func() { err = errors.Join(err, a.Close(), b.Close()) }()
	f, err := commonFormat(ctx, a, b)
	if err != nil {
		return err
	}
	m, err := newMeter(ctx, dev, f, defaultSlots)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	r := &report{out: out, format: f}
	frames := pairs(a, b)
	if a.header.fullRange != b.header.fullRange {
		frames = inRange(ctx, f, b.header.fullRange, frames)
	}
	if err := m.compare(ctx, frames, r.frame); err != nil {
		return err
	}
	return r.averages()
}
