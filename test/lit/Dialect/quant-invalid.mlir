// RUN: qgemm-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{expected codes of f4E2M1FN, f6E2M3FN, f6E3M2FN, f8E4M3FN, f8E5M2 or i2 to i16, but got 'f16'}}
#attribute = #qgemm.format<f16, block = [1], scale = f32>

// -----

// expected-error @+1 {{expected integer codes with 'unsigned', but got 'f8E5M2'}}
#attribute = #qgemm.format<f8E5M2, unsigned, block = [1], scale = f32>

// -----

// expected-error @+1 {{expected integer codes with 'zero', but got 'f4E2M1FN'}}
#attribute = #qgemm.format<f4E2M1FN, block = [1], scale = f32, zero = i4>

// -----

// expected-error @+1 {{expected scales of f32, f16, bf16, f8E4M3FN, f8E5M2 or f8E8M0FNU, but got 'i8'}}
#attribute = #qgemm.format<i8, block = [1], scale = i8>

// -----

// expected-error @+1 {{expected zero points of i2 to i16, f32, f16 or bf16, but got 'index'}}
#attribute = #qgemm.format<i8, block = [1], scale = f32, zero = index>

// -----

// expected-error @+1 {{expected a global scale of f32, but got 'f16'}}
#attribute = #qgemm.format<i8, block = [1], scale = f32, global = f16>

// -----

// expected-error @+1 {{or 'all', but got 0}}
#attribute = #qgemm.format<i8, block = [0], scale = f32>

// -----

// expected-error @+1 {{expected one of the recipes plain, floor,}}
#attribute = #qgemm.recipe<modelpot>

// -----

// expected-error @+1 {{expected one of the fields global, inverse_global, scale, zero, code, but got 'rule'}}
#attribute = #qgemm.recipe<rule = "x">

// -----

// expected-error @+1 {{expected one 'code' formula, but got two}}
#attribute = #qgemm.recipe<code = "x", code = "x">

// -----

// expected-error @+1 {{expected a 'code' formula, but got an empty string}}
#attribute = #qgemm.recipe<code = "">

// -----

// expected-error @+1 {{expected a 'global' or an 'inverse_global' formula, but got both}}
#attribute = #qgemm.recipe<global = "1", inverse_global = "1">

// -----

func.func @f(%x: tensor<40xf32>) {
  // expected-error @+1 {{expected 1 block extents, one per dimension, but got 2}}
  %q, %s = qgemm.quantize %x format(#qgemm.format<i8, block = [1, 16], scale = f32>) : tensor<40xf32>
  return
}

// -----

func.func @f(%x: tensor<4x40xf64>) {
  // expected-error @+1 {{must be ranked tensor or vector of 32-bit float or 16-bit float or bfloat16}}
  %q, %s = qgemm.quantize %x format(#qgemm.format<i8, block = [1, 16], scale = f32>) : tensor<4x40xf64>
  return
}

// -----

func.func @f(%x: tensor<4x40xf32>, %g: tensor<f32>) {
  // expected-error @+1 {{expected no 'global' operand, because the format lacks that field}}
  %q, %s = qgemm.quantize %x global(%g) format(#qgemm.format<i8, block = [1, 16], scale = f32>) : tensor<4x40xf32>
  return
}

// -----

func.func @f(%x: tensor<4x40xf32>, %g: tensor<f32>) {
  // expected-error @+1 {{expected 'global' or 'inverse_global', but got both}}
  %q, %s = qgemm.quantize %x global(%g) inverse_global(%g) format(#qgemm.format<i8, block = [1, 16], scale = f32, global = f32>) : tensor<4x40xf32>
  return
}

// -----

func.func @f(%x: tensor<4x40xf32>, %z: tensor<4x3xi8>) {
  // expected-error @+1 {{expected 'scales' next to 'zero', but got none}}
  %q, %s, %p = qgemm.quantize %x zero(%z : tensor<4x3xi8>) format(#qgemm.format<i8, block = [1, 16], scale = f32, zero = i8>) : tensor<4x40xf32>
  return
}

// -----

func.func @f(%x: tensor<4x40xf32>, %s: tensor<4x3xf32>) {
  // expected-error @+1 {{expected a 'zero' operand, because the format has that field}}
  %q = qgemm.quantize %x scales(%s : tensor<4x3xf32>) format(#qgemm.format<i8, block = [1, 16], scale = f32, zero = i8>) : tensor<4x40xf32>
  return
}

// -----

func.func @f(%x: tensor<4x40xf32>) {
  // expected-error @+1 {{(plain, floor, ceil, even, rceil, modelopt, compressed_tensors, torchao, onnx, gguf), but got 'deepseek'}}
  %q, %s = qgemm.quantize %x format(#qgemm.format<i8, block = [1, 16], scale = f32>) recipe(#qgemm.recipe<deepseek>) : tensor<4x40xf32>
  return
}

// -----

func.func @f(%x: tensor<4x40xf32>) {
  // expected-error @+1 {{expected a constant or one of the variables g, G, amax, lo, hi, but got 'x'}}
  %q, %s = qgemm.quantize %x format(#qgemm.format<i8, block = [1, 16], scale = f32>) recipe(#qgemm.recipe<scale = "x">) : tensor<4x40xf32>
  return
}

// -----

func.func @f(%x: tensor<4x40xf32>) {
  // expected-error @+1 {{expected one of the functions abs,}}
  %q, %s = qgemm.quantize %x format(#qgemm.format<i8, block = [1, 16], scale = f32>) recipe(#qgemm.recipe<code = "log2(x)">) : tensor<4x40xf32>
  return
}

// -----

func.func @f(%x: tensor<4x40xf32>) {
  // expected-error @+1 {{expected ',', but got ')'}}
  %q, %s = qgemm.quantize %x format(#qgemm.format<i8, block = [1, 16], scale = f32>) recipe(#qgemm.recipe<code = "max(x)">) : tensor<4x40xf32>
  return
}

// -----

func.func @f(%x: tensor<4x40xf32>) {
  // expected-error @+1 {{expected an operator, but got 's'}}
  %q, %s = qgemm.quantize %x format(#qgemm.format<i8, block = [1, 16], scale = f32>) recipe(#qgemm.recipe<code = "x s">) : tensor<4x40xf32>
  return
}

// -----

func.func @f(%x: tensor<4x40xf32>) {
  // expected-error @+1 {{expected a number, a name or '(', but got the end}}
  %q, %s = qgemm.quantize %x format(#qgemm.format<i8, block = [1, 16], scale = f32>) recipe(#qgemm.recipe<code = "x /">) : tensor<4x40xf32>
  return
}

// -----

func.func @f(%x: tensor<4x40xf32>) {
  // expected-error @+1 {{expected a number, but got '1.2.3'}}
  %q, %s = qgemm.quantize %x format(#qgemm.format<i8, block = [1, 16], scale = f32>) recipe(#qgemm.recipe<code = "1.2.3">) : tensor<4x40xf32>
  return
}

// -----

func.func @f(%x: tensor<4x40xf32>) {
  // expected-error @+1 {{expected '?', but got the end}}
  %q, %s = qgemm.quantize %x format(#qgemm.format<i8, block = [1, 16], scale = f32>) recipe(#qgemm.recipe<code = "x < 0">) : tensor<4x40xf32>
  return
}

// -----

func.func @f(%q: tensor<4x40xi8>, %s: tensor<4x2xf32>) {
  // expected-note @+2 {{the format is}}
  // expected-error @+1 {{expected scales of shape 4x3, one per block of 4x40 elements, but got 4x2}}
  %x = qgemm.dequantize %q, %s format(#qgemm.format<i8, block = [1, 16], scale = f32>) : tensor<4x40xi8>, tensor<4x2xf32> -> tensor<4x40xf32>
  return
}

// -----

func.func @f(%q: tensor<4x40xi8>, %s: tensor<f32>) {
  // expected-note @+2 {{the format is}}
  // expected-error @+1 {{expected scales of shape 4x3, one per block of 4x40 elements, but got []}}
  %x = qgemm.dequantize %q, %s format(#qgemm.format<i8, block = [1, 16], scale = f32>) : tensor<4x40xi8>, tensor<f32> -> tensor<4x40xf32>
  return
}

// -----

func.func @f(%q: tensor<4x40xi8>, %s: tensor<4x3xf16>) {
  // expected-error @+1 {{expected scales of the format's type 'f32', but got 'f16'}}
  %x = qgemm.dequantize %q, %s format(#qgemm.format<i8, block = [1, 16], scale = f32>) : tensor<4x40xi8>, tensor<4x3xf16> -> tensor<4x40xf32>
  return
}

// -----

func.func @f(%q: tensor<4x40xi8>, %s: tensor<4x3xf32>) {
  // expected-note @+2 {{qgemm.unpack}}
  // expected-error @+1 {{expected codes of the format's type 'i4', but got 'i8'}}
  %x = qgemm.dequantize %q, %s format(#qgemm.format<i4, block = [1, 16], scale = f32>) : tensor<4x40xi8>, tensor<4x3xf32> -> tensor<4x40xf32>
  return
}

// -----

func.func @f(%q: tensor<4x40xi8>, %s: tensor<4x3xf32>) {
  // expected-error @+1 {{expected a result of the codes' shape 4x40, but got 4x48}}
  %x = qgemm.dequantize %q, %s format(#qgemm.format<i8, block = [1, 16], scale = f32>) : tensor<4x40xi8>, tensor<4x3xf32> -> tensor<4x48xf32>
  return
}

// -----

func.func @f(%q: tensor<4x40xi8>, %s: tensor<4x3xf32>) {
  // expected-error @+1 {{expected a 'global' operand, because the format has that field}}
  %x = qgemm.dequantize %q, %s format(#qgemm.format<i8, block = [1, 16], scale = f32, global = f32>) : tensor<4x40xi8>, tensor<4x3xf32> -> tensor<4x40xf32>
  return
}

// -----

func.func @f(%q: tensor<40xi8>, %s: tensor<3xf32>) {
  // expected-error @+1 {{expected 1 block extents, one per dimension, but got 2}}
  %x = qgemm.dequantize %q, %s format(#qgemm.format<i8, block = [1, 16], scale = f32>) : tensor<40xi8>, tensor<3xf32> -> tensor<40xf32>
  return
}

// -----

// expected-error @+1 {{expected offsets of f32, f16 or bf16, but got 'i8'}}
#attribute = #qgemm.format<i4, block = [1, 32], scale = f32, offset = i8>

// -----

// expected-error @+1 {{expected the fields 'zero', 'global' and 'offset' in that order}}
#attribute = #qgemm.format<i4, block = [1, 32], scale = f32, offset = f32, zero = i4>

// -----

func.func @f(%q: tensor<4x40xi8>, %s: tensor<4x3xf32>) {
  // expected-error @+1 {{expected a 'offset' operand, because the format has that field}}
  %x = qgemm.dequantize %q, %s format(#qgemm.format<i8, block = [1, 16], scale = f32, offset = f32>) : tensor<4x40xi8>, tensor<4x3xf32> -> tensor<4x40xf32>
  return
}

// -----

func.func @f(%q: tensor<4x40xi8>, %s: tensor<4x3xf32>, %m: tensor<4x2xf32>) {
  // expected-note @+2 {{the format is}}
  // expected-error @+1 {{expected offsets of shape 4x3, one per block of 4x40 elements, but got 4x2}}
  %x = qgemm.dequantize %q, %s offset(%m : tensor<4x2xf32>) format(#qgemm.format<i8, block = [1, 16], scale = f32, offset = f32>) : tensor<4x40xi8>, tensor<4x3xf32> -> tensor<4x40xf32>
  return
}

// -----

func.func @f(%x: tensor<4x40xf32>) {
  // expected-note @+2 {{recipes choose no offsets}}
  // expected-error @+1 {{expected a format without 'offset'}}
  %q, %s = qgemm.quantize %x format(#qgemm.format<i8, block = [1, 16], scale = f32, offset = f32>) : tensor<4x40xf32>
  return
}
