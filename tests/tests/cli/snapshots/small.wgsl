@group(0) @binding(0) 
var<storage, read_write> binding: array<f32>;
@group(0) @binding(1) 
var<storage, read_write> binding_1: array<f32>;
@group(0) @binding(2) 
var<storage, read_write> binding_2: array<f32>;

@compute @workgroup_size(4, 1, 1) 
fn kernel_0_main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    var carried: f32;
    var counter: i32;

    let zero = group.z;
    let v = bitcast<i32>(thread);
    carried = 0f;
    let v_1 = (v * 8i);
    counter = 0i;
    loop {
        let i = counter;
        if (i >= 8i) {
            break;
        }
        let v_2 = (i + v_1);
        let v_3 = binding[v_2];
        let v_4 = binding_1[v_2];
        let v_5 = (v_3 * v_4);
        let v_6 = carried;
        let v_7 = (v_6 + bitcast<f32>((bitcast<u32>(v_5) ^ zero)));
        carried = v_7;
        counter = (i + 1i);
    }
    let v_8 = carried;
    binding_2[v] = v_8;
}
