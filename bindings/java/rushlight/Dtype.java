package rushlight;

/** The type of a tensor's elements. These are in the order of rush_dtype, from 1. */
public enum Dtype {
    FLOAT32(4),
    FLOAT64(8),
    FLOAT16(2),
    BFLOAT16(2),
    BOOL(1),
    INT8(1),
    UINT8(1),
    INT16(2),
    UINT16(2),
    INT32(4),
    INT64(8),
    COMPLEX64(8),
    COMPLEX128(16);

    /** Of one element. */
    public final int bytes;

    Dtype(int bytes) {
        this.bytes = bytes;
    }
}
