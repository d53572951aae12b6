//! A tiny Llama with random weights, in llama.cpp's GGUF format. Its tokens are the 256 bytes.

const WIDTH: u64 = 128;
const HIDDEN: u64 = 256;
const TOKENS: u64 = 259;
const LAYERS: u32 = 2;
const ALIGNMENT: usize = 32;

// The types of values.
const U32: u32 = 4;
const I32: u32 = 5;
const F32: u32 = 6;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn entry(key: &str, ty: u32, value: &[u8]) -> Vec<u8> {
    [&string(key)[..], &ty.to_le_bytes(), value].concat()
}

fn per_token(key: &str, ty: u32, value: impl Fn(u64) -> Vec<u8>) -> Vec<u8> {
    let values: Vec<_> = (0..TOKENS).flat_map(value).collect();
    entry(key, ARRAY, &[&ty.to_le_bytes()[..], &TOKENS.to_le_bytes(), &values].concat())
}

fn metadata() -> Vec<Vec<u8>> {
    const UNKNOWN: i32 = 2;
    const CONTROL: i32 = 3;
    const BYTE: i32 = 6;
    let token = |id: u64| match [("<unk>", UNKNOWN), ("<s>", CONTROL), ("</s>", CONTROL)].get(id as usize) {
        Some(&(text, kind)) => (text.to_string(), kind),
        None => (format!("<0x{:02X}>", id - 3), BYTE),
    };
    let number = |key: &str, value: u32| entry(&format!("llama.{key}"), U32, &value.to_le_bytes());
    vec![
        entry("general.architecture", STRING, &string("llama")),
        number("context_length", 256),
        number("embedding_length", WIDTH as u32),
        number("feed_forward_length", HIDDEN as u32),
        number("block_count", LAYERS),
        number("attention.head_count", 2),
        entry("llama.attention.layer_norm_rms_epsilon", F32, &1e-5f32.to_le_bytes()),
        entry("tokenizer.ggml.model", STRING, &string("llama")),
        per_token("tokenizer.ggml.tokens", STRING, |id| string(&token(id).0)),
        per_token("tokenizer.ggml.token_type", I32, |id| token(id).1.to_le_bytes().into()),
    ]
}

fn tensors() -> Vec<(String, Vec<u64>)> {
    let whole: [(&str, &[u64]); 3] =
        [("token_embd", &[WIDTH, TOKENS]), ("output_norm", &[WIDTH]), ("output", &[WIDTH, TOKENS])];
    let layer: [(&str, &[u64]); 9] = [
        ("attn_norm", &[WIDTH]),
        ("attn_q", &[WIDTH, WIDTH]),
        ("attn_k", &[WIDTH, WIDTH]),
        ("attn_v", &[WIDTH, WIDTH]),
        ("attn_output", &[WIDTH, WIDTH]),
        ("ffn_norm", &[WIDTH]),
        ("ffn_gate", &[WIDTH, HIDDEN]),
        ("ffn_up", &[WIDTH, HIDDEN]),
        ("ffn_down", &[HIDDEN, WIDTH]),
    ];
    let layers = (0..LAYERS).flat_map(|index| layer.map(|(name, shape)| (format!("blk.{index}.{name}"), shape)));
    let all = whole.map(|(name, shape)| (name.to_string(), shape)).into_iter().chain(layers);
    all.map(|(name, shape)| (format!("{name}.weight"), shape.to_vec())).collect()
}

pub fn tiny_llama() -> Vec<u8> {
    const VERSION: u32 = 3;
    const TENSOR_OF_F32: u32 = 0;
    let (metadata, tensors) = (metadata(), tensors());
    let counts = [tensors.len(), metadata.len()].map(|count| (count as u64).to_le_bytes()).concat();
    let mut file = [&b"GGUF"[..], &VERSION.to_le_bytes(), &counts, &metadata.concat()].concat();
    let (mut weights, mut random) = (Vec::new(), 1u32);
    for (name, shape) in tensors {
        file.extend(string(&name));
        file.extend((shape.len() as u32).to_le_bytes());
        file.extend(shape.iter().flat_map(|side| side.to_le_bytes()));
        file.extend(TENSOR_OF_F32.to_le_bytes());
        file.extend((weights.len() as u64).to_le_bytes());
        for _ in 0..shape.iter().product() {
            random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let is_norm = shape.len() == 1;
            weights.extend(if is_norm { 1.0 } else { (random as f32 / u32::MAX as f32 - 0.5) / 4.0 }.to_le_bytes());
        }
    }
    file.resize(file.len().next_multiple_of(ALIGNMENT), 0);
    [file, weights].concat()
}
