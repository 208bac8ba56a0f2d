// Package weights loads a model's tensors onto a device in one call.
//
//	set, err := weights.Load(ctx, dev, "/models/llama", nil)
//	defer set.Close()
//	embedding, err := set.Tensor("model.embed_tokens.weight")
//
// [Load] takes a safetensors file, a shard index, a GGUF file, or a folder as Hugging Face
// saves it. The tensors lie in a few sealed, durable buffers, so they outlive a fault and no
// kernel can damage them. [Options] choose tensors by name, and slice them for one rank of many.
// [Read] lists them without a device.
//
// # Paths
//
// A safetensors file loads alone, even if it is one shard of many. An index loads every shard
// that it names, from its own folder or below, and decides where two shards have a tensor of one
// name. A tensor that it does not list is loaded too. A GGUF file, of version 2 or 3, loads with
// all its splits. Symbolic links are followed, and shards are looked for beside the link.
//
// In a folder, the model is model.safetensors, or else its index, or else the index or file of
// diffusion_pytorch_model, or else the only model there. If there are several, the error lists
// them. A folder models--ORG--NAME in Hugging Face's cache stands for the snapshot of its main
// branch, or for its only one.
//
// # Types
//
// Nothing is converted. Besides the constants of [Type], safetensors has C64, F8_E4M3, F8_E4M3FNUZ,
// F8_E5M2, F8_E5M2FNUZ, F8_E8M0, F6_E2M3, F6_E3M2 and F4. GGUF has Q1_0, Q2_0, Q4_0, Q4_1, Q5_0,
// Q5_1, Q8_0, Q8_1, Q2_K to Q6_K, Q8_K, IQ1_S, IQ1_M, IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS, IQ3_S,
// IQ4_NL, IQ4_XS, TQ1_0, TQ2_0, MXFP4 and NVFP4.
//
// A block of Q8_1 has ggml's 36 bytes. Up to version 0.19, Python's gguf package writes blocks of
// 40 bytes under the same number, and those get the type Q8_1_F32. Only the room that they take
// tells the two apart, so where a file's padding hides that, they count as ggml's.
//
// # Errors and limits
//
// A missing file, shard or model is [io/fs.ErrNotExist]. A file that is truncated, of another format,
// or at odds with itself or the other files is [ErrInvalid]. If the tensors do not fit, the error is
// [core.ErrOutOfMemory], and none has been read. Neither format has a checksum.
//
// Files are read and never mapped, so one that shrinks cannot crash the host. One whose size, mtime
// or ctime changes during a load is [ErrChanged]. So is, on Linux, one that is written through a mapping. To see that,
// the load first has a file written back if it may have a writer. On tmpfs it takes a checksum before and after, so a disk's page cache is faster.
//
// A model has at most 2,000,000 tensors in 10,000 files, each of which takes a descriptor or two during
// the load. A safetensors header or an index has at most 100,000,000 bytes. A GGUF header has at most
// 256 MiB, 65,536 keys, 64 axes in a shape, and arrays nested 16 deep.
//
// # Reading
//
// A durable buffer holds up to 16 GiB of tensors, or one larger tensor.
// Up to 12 goroutines read the files straight into pinned memory while the device copies from it. Each holds
// at most 10 MiB, whatever the model's size. On Linux, large files that are not in the page cache are read
// both through the cache and with O_DIRECT at first, and then in the faster way. Direct reads must lead by
// a fifth, since they leave nothing cached for the next load.
package weights
