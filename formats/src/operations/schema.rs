//! The tables that hold each kind of node's attributes in hipDNN's serialized graphs.

pub struct Kind {
    /// Its `type` in the JSON form.
    pub table: &'static str,
    /// As its type of descriptor is named.
    pub words: &'static str,
    /// In the order of their slots. `<x` is an input and `>y` an output, with `?` if it is optional and `*` if there
    /// can be several. `name:type` is a parameter. Empty where releases disagree.
    pub fields: &'static str,
}

macro_rules! convolution {
    ($tensors:literal) => {
        concat!($tensors, " pre_padding:[i64] post_padding:[i64] stride:[i64] dilation:[i64] mode:convolution")
    };
}

const fn kind(table: &'static str, words: &'static str, fields: &'static str) -> Kind {
    Kind { table, words, fields }
}

/// In the order of the union's tags, from 1.
pub const KINDS: [Kind; 23] = [
    kind("BatchnormInferenceAttributes", "batchnorm inference", "<x <mean <inv_variance <scale <bias >y"),
    kind(
        "PointwiseAttributes",
        "pointwise",
        "mode:pointwise relu_lower_clip:f32 relu_upper_clip:f32 relu_lower_clip_slope:f32 axis:i64 \
         <in_0 <in_1? <in_2? >out_0 swish_beta:f32 elu_alpha:f32 softplus_beta:f32",
    ),
    kind(
        "BatchnormBackwardAttributes",
        "batchnorm backward",
        "<dy <x <mean? <inv_variance? <scale <peer_stats* >dx >dscale >dbias",
    ),
    kind(
        "BatchnormAttributes",
        "batchnorm",
        "<x <scale <bias <epsilon <peer_stats* <prev_running_mean? <prev_running_variance? <momentum? \
         >y >mean? >inv_variance? >next_running_mean? >next_running_variance?",
    ),
    kind("ConvolutionFwdAttributes", "convolution forward", convolution!("<x <w >y")),
    kind("ConvolutionBwdAttributes", "convolution backward data", convolution!("<dy <w >dx")),
    kind("ConvolutionWrwAttributes", "convolution backward filter", convolution!("<x <dy >dw")),
    kind(
        "BatchnormInferenceAttributesVarianceExt",
        "batchnorm inference variance",
        "<x <mean <variance <scale <bias >y <epsilon",
    ),
    kind("MatmulAttributes", "matmul", "<a <b >c"),
    kind("RMSNormAttributes", "rmsnorm", "<x <scale <epsilon >y <bias? >inv_rms? phase:phase"),
    kind(
        "LayernormAttributes",
        "layernorm",
        "<x <scale <bias <epsilon >y normalized_dim_count:i64 >mean? >inv_variance? phase:phase",
    ),
    kind(
        "SdpaAttributes",
        "sdpa fwd",
        "<q <k <v >o <attn_mask? <scale? <seq_len_q? <seq_len_kv? <seed? <offset? <dropout_mask? <dropout_scale? \
         <page_table_k? <page_table_v? <block_mask? <sink_token? <descale_q? <descale_k? <descale_v? <descale_s? \
         <scale_s? <scale_o? >stats? >max? >sum_exp? >rng_dump? >amax_s? >amax_o? generate_stats:bool alibi_mask:bool \
         padding_mask:bool causal_mask:bool causal_mask_bottom_right:bool dropout_probability:f32 attn_scale_value:f32 \
         left_bound:i64 right_bound:i64 max_seq_len_kv:i32 diagonal_alignment:diagonal",
    ),
    kind("BlockScaleDequantizeAttributes", "block scale dequantize", "<x <scale >y block_size:[i32] neg_scale:bool"),
    kind("BlockScaleQuantizeAttributes", "block scale quantize", "<x >y >scale block_size:i32 axis:i64 transpose:bool"),
    kind(
        "SdpaBackwardAttributes",
        "sdpa bwd",
        "<q <k <v <o <do <stats >dq >dk >dv <scale? <attn_mask? <seq_len_q? <seq_len_kv? <seed? <offset? \
         <dropout_mask? <dropout_scale? <dropout_scale_inv? >dbias? alibi_mask:bool padding_mask:bool causal_mask:bool \
         causal_mask_bottom_right:bool dropout_probability:f32 attn_scale_value:f32 left_bound:i64 right_bound:i64 \
         diagonal_alignment:diagonal",
    ),
    kind("CustomOpAttributes", "custom op", "id:text <inputs* >outputs*"),
    kind("RMSNormBackwardAttributes", "rmsnorm backward", "<dy <x <scale <inv_rms >dx >dscale >dbias?"),
    kind("ReductionAttributes", "reduction", "mode:reduction <x >y is_deterministic:bool"),
    kind(
        "ResampleFwdAttributes",
        "resample fwd",
        "<x >y >idx? pre_padding:[i64] post_padding:[i64] stride:[i64] window:[i64]",
    ),
    kind("LayernormBackwardAttributes", "layernorm backward", ""),
    kind("ResampleBwdAttributes", "resample bwd", ""),
    kind("MoeGroupedMatmulAttributes", "moe grouped matmul", ""),
    kind("MoeGroupedMatmulBwdAttributes", "moe grouped matmul bwd", ""),
];

/// The names of an enum's values, from 1.
pub fn value_names(ty: &str) -> &'static str {
    match ty {
        "convolution" => "convolution cross_correlation",
        "phase" => "inference training",
        "diagonal" => "bottom_right",
        "reduction" => "add mul min max amax avg norm1 norm2 mul_no_zeros",
        "pointwise" => {
            "abs add add_square binary_select ceil cmp_eq cmp_ge cmp_gt cmp_le cmp_lt cmp_neq div elu_bwd elu_fwd erf \
             exp floor gelu_approx_tanh_bwd gelu_approx_tanh_fwd gelu_bwd gelu_fwd gen_index identity log logical_and \
             logical_not logical_or max min mul neg reciprocal relu_bwd relu_fwd rsqrt sigmoid_bwd sigmoid_fwd sin \
             softplus_bwd softplus_fwd sqrt sub swish_bwd swish_fwd tan tanh_bwd tanh_fwd"
        }
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use crate::api::Model;

    #[test]
    fn modes_have_the_numbers_that_the_c_interface_gives_them() {
        for (ty, prefix, count) in [("pointwise", "HIPDNN_POINTWISE", 47), ("reduction", "HIPDNN_REDUCE_TENSOR", 9)] {
            let constant = |name: &str| Model::builtin().constants[&format!("{prefix}_{}", name.to_uppercase())];
            assert!(super::value_names(ty).split(' ').map(constant).eq(1..=count));
        }
    }
}
