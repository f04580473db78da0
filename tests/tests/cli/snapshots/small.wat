(module
  (type (;0;) (func (param i32 i32 i32)))
  (type (;1;) (func (param i32 i32 i32 i32 i32)))
  (import "env" "memory" (memory (;0;) 0 65536 shared))
  (table (;0;) 1 1 funcref)
  (export "run" (func 1))
  (elem (;0;) (i32.const 0) func $reduce_4x8)
  (func $reduce_4x8 (;0;) (type 0) (param i32 i32 i32)
    (local i32 i32 i32 v128 v128 i32 f32 v128 i32 i32 i32 i32 i32 v128 v128 i32 v128 v128 v128 v128 v128 v128 f32 f32 f32)
    local.get 0
    i32.load align=1
    local.set 3
    local.get 0
    i32.load offset=4 align=1
    local.set 4
    local.get 0
    i32.load offset=8 align=1
    local.set 5
    i32.const 4
    local.set 8
    f32.const 0x0p+0 (;=0;)
    local.set 9
    v128.const i32x4 0x80000000 0x80000000 0x80000000 0x80000000
    local.set 10
    i32.const 8
    local.set 11
    i32.const 0
    local.get 11
    i32.mul
    i32.const 2
    i32.shl
    local.get 3
    i32.add
    local.set 12
    i32.const 0
    local.get 11
    i32.mul
    i32.const 2
    i32.shl
    local.get 4
    i32.add
    local.set 13
    i32.const 0
    i32.const 2
    i32.shl
    local.get 5
    i32.add
    local.set 14
    i32.const 0
    local.set 15
    local.get 10
    local.set 6
    local.get 10
    local.set 7
    local.get 6
    local.set 16
    local.get 7
    local.set 17
    local.get 15
    local.get 11
    i32.mul
    local.set 18
    local.get 12
    v128.load align=1
    local.set 19
    local.get 12
    v128.load offset=16 align=1
    local.set 20
    local.get 13
    v128.load align=1
    local.set 21
    local.get 13
    v128.load offset=16 align=1
    local.set 22
    local.get 19
    local.get 21
    f32x4.mul
    local.set 23
    local.get 20
    local.get 22
    f32x4.mul
    local.set 24
    local.get 16
    local.get 23
    f32x4.add
    local.set 22
    local.get 17
    local.get 24
    f32x4.add
    local.set 21
    local.get 22
    local.set 6
    local.get 21
    local.set 7
    local.get 6
    local.set 21
    local.get 7
    local.set 22
    local.get 21
    local.get 22
    f32x4.add
    local.set 24
    local.get 24
    local.get 24
    i8x16.shuffle 8 9 10 11 12 13 14 15 8 9 10 11 12 13 14 15
    local.set 22
    local.get 24
    local.get 22
    f32x4.add
    local.set 21
    local.get 21
    f32x4.extract_lane 0
    local.set 25
    local.get 21
    f32x4.extract_lane 1
    local.set 26
    local.get 25
    local.get 26
    f32.add
    local.set 27
    local.get 9
    local.get 27
    f32.add
    local.set 26
    local.get 14
    local.get 26
    f32.store align=1
    local.get 15
    i32.const 1
    i32.add
    local.set 15
    local.get 10
    local.set 6
    local.get 10
    local.set 7
    local.get 6
    local.set 21
    local.get 7
    local.set 22
    local.get 15
    local.get 11
    i32.mul
    local.set 18
    local.get 12
    v128.load offset=32 align=1
    local.set 24
    local.get 12
    v128.load offset=48 align=1
    local.set 23
    local.get 13
    v128.load offset=32 align=1
    local.set 17
    local.get 13
    v128.load offset=48 align=1
    local.set 16
    local.get 24
    local.get 17
    f32x4.mul
    local.set 20
    local.get 23
    local.get 16
    f32x4.mul
    local.set 19
    local.get 21
    local.get 20
    f32x4.add
    local.set 16
    local.get 22
    local.get 19
    f32x4.add
    local.set 17
    local.get 16
    local.set 6
    local.get 17
    local.set 7
    local.get 6
    local.set 17
    local.get 7
    local.set 16
    local.get 17
    local.get 16
    f32x4.add
    local.set 19
    local.get 19
    local.get 19
    i8x16.shuffle 8 9 10 11 12 13 14 15 8 9 10 11 12 13 14 15
    local.set 16
    local.get 19
    local.get 16
    f32x4.add
    local.set 17
    local.get 17
    f32x4.extract_lane 0
    local.set 26
    local.get 17
    f32x4.extract_lane 1
    local.set 27
    local.get 26
    local.get 27
    f32.add
    local.set 25
    local.get 9
    local.get 25
    f32.add
    local.set 27
    local.get 14
    local.get 27
    f32.store offset=4 align=1
    local.get 15
    i32.const 1
    i32.add
    local.set 15
    local.get 10
    local.set 6
    local.get 10
    local.set 7
    local.get 6
    local.set 17
    local.get 7
    local.set 16
    local.get 15
    local.get 11
    i32.mul
    local.set 18
    local.get 12
    v128.load offset=64 align=1
    local.set 19
    local.get 12
    v128.load offset=80 align=1
    local.set 20
    local.get 13
    v128.load offset=64 align=1
    local.set 22
    local.get 13
    v128.load offset=80 align=1
    local.set 21
    local.get 19
    local.get 22
    f32x4.mul
    local.set 23
    local.get 20
    local.get 21
    f32x4.mul
    local.set 24
    local.get 17
    local.get 23
    f32x4.add
    local.set 21
    local.get 16
    local.get 24
    f32x4.add
    local.set 22
    local.get 21
    local.set 6
    local.get 22
    local.set 7
    local.get 6
    local.set 22
    local.get 7
    local.set 21
    local.get 22
    local.get 21
    f32x4.add
    local.set 24
    local.get 24
    local.get 24
    i8x16.shuffle 8 9 10 11 12 13 14 15 8 9 10 11 12 13 14 15
    local.set 21
    local.get 24
    local.get 21
    f32x4.add
    local.set 22
    local.get 22
    f32x4.extract_lane 0
    local.set 27
    local.get 22
    f32x4.extract_lane 1
    local.set 25
    local.get 27
    local.get 25
    f32.add
    local.set 26
    local.get 9
    local.get 26
    f32.add
    local.set 25
    local.get 14
    local.get 25
    f32.store offset=8 align=1
    local.get 15
    i32.const 1
    i32.add
    local.set 15
    local.get 10
    local.set 6
    local.get 10
    local.set 7
    local.get 6
    local.set 22
    local.get 7
    local.set 21
    local.get 15
    local.get 11
    i32.mul
    local.set 18
    local.get 12
    v128.load offset=96 align=1
    local.set 24
    local.get 12
    v128.load offset=112 align=1
    local.set 23
    local.get 13
    v128.load offset=96 align=1
    local.set 16
    local.get 13
    v128.load offset=112 align=1
    local.set 17
    local.get 24
    local.get 16
    f32x4.mul
    local.set 20
    local.get 23
    local.get 17
    f32x4.mul
    local.set 19
    local.get 22
    local.get 20
    f32x4.add
    local.set 17
    local.get 21
    local.get 19
    f32x4.add
    local.set 16
    local.get 17
    local.set 6
    local.get 16
    local.set 7
    local.get 6
    local.set 16
    local.get 7
    local.set 17
    local.get 16
    local.get 17
    f32x4.add
    local.set 19
    local.get 19
    local.get 19
    i8x16.shuffle 8 9 10 11 12 13 14 15 8 9 10 11 12 13 14 15
    local.set 17
    local.get 19
    local.get 17
    f32x4.add
    local.set 16
    local.get 16
    f32x4.extract_lane 0
    local.set 25
    local.get 16
    f32x4.extract_lane 1
    local.set 26
    local.get 25
    local.get 26
    f32.add
    local.set 27
    local.get 9
    local.get 27
    f32.add
    local.set 26
    local.get 14
    local.get 26
    f32.store offset=12 align=1
    local.get 15
    i32.const 1
    i32.add
    local.set 15
    local.get 12
    i32.const 128
    i32.add
    local.set 12
    local.get 13
    i32.const 128
    i32.add
    local.set 13
    local.get 14
    i32.const 16
    i32.add
    local.set 14
  )
  (func (;1;) (type 1) (param i32 i32 i32 i32 i32)
    loop ;; label = @1
      local.get 2
      local.get 3
      i32.ge_u
      br_if 1
      local.get 1
      local.get 2
      local.get 4
      local.get 0
      call_indirect (type 0)
      local.get 2
      i32.const 1
      i32.add
      local.set 2
      br 0 (;@1;)
    end
  )
)
