#!/usr/bin/env bash
# Runs the checks that CI has to skip, on a machine with an NVIDIA GPU. That machine needs no Go.
#
#	scripts/gpu.sh build [STEP...]       where there is Go: packs the steps' programs in build/gpu.tar.xz
#	scripts/gpu.sh run LOGS [STEP...]    beside the GPU, in a checkout that has that file: writes LOGS/STEP.log
#
# The steps, all of which are the default:
#
#	suite      the conformance suite, through the plugin and in process, and a soak
#	tests      the Go tests that need a GPU, with those of NCCL and of the Python package
#	serving    the keeper, a step with cuBLAS, an all-reduce beside PyTorch, the psnr example, and the Llama example beside transformers
#	bench      bench/run.sh -all, whose top comment says what it needs; it also writes LOGS/bench.json
#	two-cores  bench/run.sh on two cores
#	release    memctl bench in turns with the last release; rows in doubt go on until RELEASE_SECONDS have passed
#
# ROUNDS is how often bench and two-cores repeat, and ROWS a regular expression that chooses the last three's measurements.
# The python3 on the path needs PyTorch, CuPy, safetensors and transformers. A step goes on after a
# failure, and the exit status is then 1. MEMCTL_BACKEND=sim rehearses the steps that need no peer.
set -euo pipefail
logs=$(realpath -m "${2:-.}")
cd "$(dirname "$0")/.."
bin=$PWD/build/gpu
all=(suite tests serving bench two-cores release)
declare -A packages=(
	[tests]='backend/cuda backend/cuda/internal/cu backend/cuda/nvrtc blas collective compression weights examples/cublas examples/psnr examples/triton examples/llama'
	[serving]='weights blas collective examples/psnr examples/llama'
)

# paired builds the memctl of a source tree with a bench that takes its rows from its input.
paired() {
	local folder
	folder=$(dirname "$(find "$1/cmd" "$1/internal" -path '*/bench/run.go')")
	sed 's/^\tinfo := r.dev.Info()/\tr.serve(ctx)\n&/' "$folder/run.go" >"$bin/run.go.txt"
	printf '{"Replace": {"%s": "%s", "%s": "%s"}}' "$folder/run.go" "$bin/run.go.txt" "$folder/serve.go" "$PWD/bench/serve.go.txt" >"$bin/overlay.json"
	go build -C "$1" -buildvcs=false -overlay "$bin/overlay.json" -ldflags='-s -w' -o "$bin/$2" ./cmd/memctl
}

build() {
	export CGO_ENABLED=0
	rm -rf "$bin"
	go build -ldflags='-s -w' -o "$bin/" ./cmd/memctl
	for step; do
		for package in ${packages[$step]-}; do
			go test -c -vet=off -ldflags='-s -w' -o "$bin/" "./$package"
		done
		if [[ $step == release ]]; then
			mkdir "$bin/source"
			git archive "$(<.ci/release/commit)" | tar -x -C "$bin/source"
			paired "$bin/source" paired-release
			paired "$PWD" paired
			rm -r "$bin/source"
		fi
	done
	# The programs are much alike, so the dictionary has to span one.
	tar -c -C build gpu | xz -T1 --x86 --lzma2=preset=2,dict=128MiB >build/gpu.tar.xz
	du -h build/gpu.tar.xz
}

# check runs a command with its output in the step's log, and prints how it ended. A skipped test has not passed, so it counts those.
check() {
	local start=$SECONDS verdict=ok from
	printf '\n== %s\n' "$*" >>"$log"
	from=$(wc -l <"$log")
	"$@" >>"$log" 2>&1 || verdict=FAILED status=1
	printf '%-6s %4d s, %3d skipped: %s\n' "$verdict" $((SECONDS - start)) "$(tail -n "+$from" "$log" | grep -ci -e '--- skip' -e '^skip')" "${*//$bin\//}"
}

gotest() { (cd "$1" && "$bin/${1##*/}.test" -test.v -test.timeout 5m "${@:2}"); }

# graphed runs memctl, and fails on a GPU unless automatic graphs were replayed.
graphed() {
	MEMCTL_LOG_LEVEL=debug "$bin/memctl" "$@" 2>"$bin/debug.log" || { tail -n 100 "$bin/debug.log" && return 1; }
	[[ $MEMCTL_BACKEND != cuda ]] || grep 'automatic graphs.* replays=[1-9]' "$bin/debug.log"
}

suite() {
	check "$bin/memctl" doctor
	check graphed test
	check "$bin/memctl" test --in-process
	# The fault "hang" needs the watchdog, which turns automatic graphs off.
	MEMCTL_SPARE=true check graphed soak --recoveries 20 --faults kill,stop,trap
}

tests() {
	for package in ${packages[tests]}; do
		if [[ $package == weights ]]; then # some of its other tests need Python's gguf
			check gotest weights -test.run "^Test(Stray.*|Python|WeightsOutliveTheirHost)\$/$MEMCTL_BACKEND"
			check gotest weights -test.run '^Test(EveryFormLoads|TensorsAreSealedAndOutliveAFault|ModelsWithNoBytes)$'
		elif [[ $package == */cu ]]; then # the rest put a fake in the driver's place
			check gotest "$package" -test.run OnAGPU
		else
			check gotest "$package"
		fi
	done
}

serving() {
	check gotest weights -test.run '^$' -test.bench "Keeper/$MEMCTL_BACKEND" -test.benchtime 10x
	check gotest blas -test.run '^$' -test.bench Step -test.benchtime 200x
	check gotest collective -test.run '^$' -test.bench BesidePyTorch -test.benchtime 1x
	check gotest examples/psnr -test.run '^$' -test.bench 1080p -test.benchtime 10x
	check gotest examples/llama -test.run '^$' -test.bench Beside -test.benchtime 1x
}

bench() { check bench/run.sh -all -run "${ROWS:-.}" -rounds "${ROUNDS:-1}" -json "$logs/bench.json"; }

two-cores() { check bench/run.sh -cores 2 -run "${ROWS:-.}" -rounds "${ROUNDS:-1}"; }

release() { check python3 bench/compare/pairs.py "$bin/paired-release" "$bin/paired" "${RELEASE_SECONDS:-300}" "${ROWS:-.}"; }

run() {
	mkdir -p "$logs"
	python3 -m tarfile --extract build/gpu.tar.xz build
	export MEMCTL=$bin/memctl MEMCTL_BACKEND=${MEMCTL_BACKEND:-cuda} PYTHONUNBUFFERED=1
	export DEVMEM_PYTHON=${DEVMEM_PYTHON:-python3} DEVMEM_TORCH=${DEVMEM_TORCH-python3} DEVMEM_TRANSFORMERS=${DEVMEM_TRANSFORMERS-python3}
	# Both sides of a comparison use the NCCL that came with PyTorch.
	LD_LIBRARY_PATH=$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/nvidia/nccl/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
	export LD_LIBRARY_PATH
	"$MEMCTL" info # without a GPU the tests would all skip, so this ends the run
	status=0
	for step; do
		log=$logs/$step.log
		: >"$log"
		"$step"
	done
	return "$status"
}

usage() {
	sed -n '2,/^set /s/^# \?//p' scripts/gpu.sh >&2
	exit 2
}

verb=${1-}
case $verb in
build) shift ;;
run) shift 2 || usage ;;
*) usage ;;
esac
for step; do
	[[ " ${all[*]} " == *" $step "* ]] || usage
done
(($#)) || set -- "${all[@]}"
"$verb" "$@"
