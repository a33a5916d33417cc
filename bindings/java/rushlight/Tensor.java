package rushlight;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

/** Dense, in row-major order, in a direct buffer that the runtime reads where it lies. */
public final class Tensor {
    public final Dtype dtype;
    private final ByteBuffer data;
    private final long[] shape;

    /** Shares what remains of a direct buffer, which must be as much as the shape needs. */
    public Tensor(ByteBuffer data, Dtype dtype, long... shape) {
        this.dtype = dtype;
        this.shape = shape.clone();
        this.data = data.slice();
        int bytes = bytesOf(dtype, this.shape);
        if (!data.isDirect()) {
            throw new IllegalArgumentException("the buffer must come from allocateDirect");
        }
        if (this.data.capacity() != bytes) {
            throw new IllegalArgumentException(
                this + " needs " + bytes + " bytes, but " + this.data.capacity() +
                " remain in the buffer; rewind one that has been filled");
        }
        checkOrder(data, dtype);
    }

    static void checkOrder(ByteBuffer data, Dtype dtype) {
        if (dtype.bytes > 1 && data.order() != ByteOrder.nativeOrder()) {
            throw new IllegalArgumentException("the buffer needs order(ByteOrder.nativeOrder())");
        }
    }

    /** A new one, of zeros. */
    public static Tensor allocate(Dtype dtype, long... shape) {
        ByteBuffer data = ByteBuffer.allocateDirect(bytesOf(dtype, shape));
        return new Tensor(data.order(ByteOrder.nativeOrder()), dtype, shape);
    }

    private static int bytesOf(Dtype dtype, long[] shape) {
        double bytes = dtype.bytes;
        boolean valid = shape.length <= Native.MAX_RANK;
        for (long size : shape) {
            valid &= size >= 0;
            bytes *= size;
        }
        if (!valid || bytes > Integer.MAX_VALUE) {
            throw new IllegalArgumentException("no buffer has the shape " + Arrays.toString(shape));
        }
        return (int)bytes;
    }

    /** A fresh view of all its bytes, in this machine's order. */
    public ByteBuffer data() {
        return data.duplicate().order(ByteOrder.nativeOrder());
    }

    public long[] shape() {
        return shape.clone();
    }

    @Override
    public String toString() {
        return dtype + Arrays.toString(shape);
    }
}
