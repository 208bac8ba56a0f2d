// Package cgroup reads the limits that Linux's control groups put on this process.
package cgroup

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// Limits are the tightest of the process's own groups and of those above them.
type Limits struct {
	Memory int64 // in bytes; math.MaxInt64 if there is no limit
	Cores  int   // that the quota can keep busy, rounded down; math.MaxInt if there is none
}

var none = Limits{Memory: math.MaxInt64, Cores: math.MaxInt}

// Root is the machine's files. Tests change it.
var Root = os.DirFS("/")

// AtStart holds the limits under which the process started.
var AtStart = readOr(none)

// Current returns the limits now, or AtStart if the process has no descriptor to read them with.
func Current() Limits { return readOr(AtStart) }

func readOr(known Limits) Limits {
	if runtime.GOOS == "linux" {
		if l, err := read(Root); err == nil {
			return l
		}
	}
	return known
}

// A tree is a machine's files, in which one that is missing or forbidden reads as empty.
type tree struct {
	fs.FS
	err error // the last failure of another kind
}

func (t *tree) text(name ...string) string {
	data, err := fs.ReadFile(t.FS, strings.TrimPrefix(path.Join(name...), "/"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		t.err = err
	}
	return string(data)
}

func read(root fs.FS) (Limits, error) {
	t, l := &tree{FS: root}, none
	memory := func(text string) {
		if n := numbers(text); len(n) > 0 {
			l.Memory = min(l.Memory, n[0])
		}
	}
	cpu := func(quotaAndPeriod string) {
		if n := numbers(quotaAndPeriod); len(n) == 2 {
			l.Cores = int(min(int64(l.Cores), n[0]/n[1]))
		}
	}
	groups := t.groups()
	for _, dir := range groups[unified] {
		memory(t.text(dir, "memory.max"))
		memory(t.text(dir, "memory.high")) // past it a process crawls, since pinned pages cannot be reclaimed
		cpu(t.text(dir, "cpu.max"))
	}
	for _, dir := range groups["cpu"] {
		cpu(t.text(dir, "cpu.cfs_quota_us") + t.text(dir, "cpu.cfs_period_us"))
	}
	for i, dir := range groups["memory"] {
		if memory(t.text(dir, "memory.limit_in_bytes")); i == 0 {
			_, inherited, _ := strings.Cut(t.text(dir, "memory.stat"), "hierarchical_memory_limit ") // also from groups out of sight
			memory(inherited)
		}
	}
	return l, t.err
}

// numbers returns the positive numbers that text starts with. No limit is spelled "max" or -1.
func numbers(text string) (all []int64) {
	for field := range strings.FieldsSeq(text) {
		n, err := strconv.ParseInt(field, 10, 64)
		if err != nil || n <= 0 {
			break
		}
		all = append(all, n)
	}
	return all
}

var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

// unified stands for the controller of version 2's one hierarchy, which names none.
const unified = ""

// groups returns, by controller, the folder of the process's group and then those above it.
func (t *tree) groups() map[string][]string {
	own, dirs := map[string]string{}, map[string][]string{}
	for line := range strings.Lines(t.text("proc/self/cgroup")) {
		if fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				own[controller] = fields[2]
			}
		}
	}
	for line := range strings.Lines(t.text("proc/self/mountinfo")) {
		before, after, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " - ")
		mount, system := strings.Split(before, " "), strings.Split(after, " ")
		if len(mount) < 5 || len(system) < 3 {
			continue
		}
		kind, options := system[0], strings.Split(system[2], ",")
		top, point := strings.TrimSuffix(unescape(mount[3]), "/"), unescape(mount[4])
		for _, controller := range []string{unified, "memory", "cpu"} {
			mounted := kind == "cgroup2" && controller == unified || kind == "cgroup" && slices.Contains(options, controller)
			// A container may have only a part of the hierarchy mounted, from top down.
			below, inside := strings.CutPrefix(own[controller]+"/", top+"/")
			if !mounted || !inside || strings.HasPrefix(below, "../") {
				continue
			}
			for dir := path.Join("/", below); dir != "/"; dir = path.Dir(dir) {
				dirs[controller] = append(dirs[controller], point+dir)
			}
			dirs[controller] = append(dirs[controller], point)
		}
	}
	return dirs
}
