package rushlight;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

/** One caller's state, threads and scratch memory. Calls from several threads take turns. */
public final class RunContext implements AutoCloseable {
    private final Program program;
    /** Lets `cancel` in during a call, but not during `close`. */
    private final Object lifetime = new Object();
    private long handle;

    RunContext(Program program, long handle) {
        this.program = program;
        this.handle = handle;
    }

    /** Runs "forward", or the only method. The outputs are new. */
    public Tensor[] run(Tensor... inputs) {
        return run(null, inputs, null);
    }

    /**
     * Runs a method; null names the usual one. The results go straight into `outputs`, direct
     * buffers in the machine's byte order that are large enough, or if that is null into new ones.
     */
    public Tensor[] run(String method, Tensor[] inputs, ByteBuffer[] outputs) {
        Program.Method found = program.method(method);
        for (int i = 0; i < Math.min(inputs.length, found.inputs.size()); i++) {
            if (inputs[i] == null) {
                throw new NullPointerException(
                    "the input " + found.inputs.get(i).name + " is null");
            }
            if (found.inputs.get(i).written && inputs[i].data().isReadOnly()) {
                throw new IllegalArgumentException(
                    "the model writes to " + found.inputs.get(i).name);
            }
        }
        ByteBuffer[] places =
            new ByteBuffer[outputs == null ? found.outputs.size() : outputs.length];
        for (int i = 0; outputs != null && i < places.length; i++) {
            if (!outputs[i].isDirect() || outputs[i].isReadOnly()) {
                throw new IllegalArgumentException(
                    "an output's buffer must be direct and writable");
            }
            if (i < found.outputs.size()) {
                Tensor.checkOrder(outputs[i], found.outputs.get(i).dtype);
            }
            places[i] = outputs[i].slice();
        }
        return call(Native.RUN, found.name, inputs, places);
    }

    public Tensor readState(String name) {
        return call(Native.READ_STATE, name, new Tensor[0], new ByteBuffer[1])[0];
    }

    public void writeState(String name, Tensor value) {
        call(Native.WRITE_STATE, name, new Tensor[] {value}, new ByteBuffer[0]);
    }

    /** Gives all state its first value. */
    public synchronized void reset() {
        Native.reset(open());
    }

    /** Makes the run in progress fail. Any thread may call it. */
    public void cancel() {
        synchronized (lifetime) {
            if (handle != 0) {
                Native.cancel(handle);
            }
        }
    }

    @Override
    public synchronized void close() {
        synchronized (lifetime) {
            if (handle != 0) {
                Native.destroyContext(handle);
                handle = 0;
                program.release();
            }
        }
    }

    private long open() {
        if (handle == 0) {
            throw new IllegalStateException("the context is closed");
        }
        return handle;
    }

    private synchronized Tensor[] call(
        int action, String name, Tensor[] inputs, ByteBuffer[] places) {
        ByteBuffer[] buffers = new ByteBuffer[inputs.length + places.length];
        long[] words = new long[buffers.length * Native.TENSOR_WORDS];
        for (int i = 0, at = 0; i < inputs.length; i++, at += Native.TENSOR_WORDS) {
            long[] shape = inputs[i].shape();
            buffers[i] = inputs[i].data();
            words[at] = inputs[i].dtype.ordinal() + 1;
            words[at + 1] = shape.length;
            System.arraycopy(shape, 0, words, at + 2, shape.length);
        }
        System.arraycopy(places, 0, buffers, inputs.length, places.length);
        Native.call(open(), action, Native.encode(name), buffers, words, inputs.length);

        Tensor[] results = new Tensor[places.length];
        for (int i = 0; i < places.length; i++) {
            ByteBuffer view = buffers[inputs.length + i];
            int at = (inputs.length + i) * Native.TENSOR_WORDS;
            Dtype dtype = Dtype.values()[(int)words[at] - 1];
            long[] shape = Arrays.copyOfRange(words, at + 2, at + 2 + (int)words[at + 1]);
            if (places[i] == null) {
                results[i] = Tensor.allocate(dtype, shape);
                results[i].data().put(view);
            } else {
                places[i].limit(view.capacity());
                results[i] = new Tensor(places[i].order(ByteOrder.nativeOrder()), dtype, shape);
            }
        }
        return results;
    }
}
