package rushlight;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/** A .rush file. Threads may share it, each with a {@link RunContext} of its own. */
public final class Program implements AutoCloseable {
    /** One entry point. */
    public static final class Method {
        public final String name;
        public final List<TensorInfo> inputs;
        public final List<TensorInfo> outputs;

        private Method(long program, int index, String name) {
            this.name = name;
            inputs = TensorInfo.list(program, index, Native.INPUTS);
            outputs = TensorInfo.list(program, index, Native.OUTPUTS);
        }

        @Override
        public String toString() {
            return name + inputs + " -> " + outputs;
        }
    }

    public final List<Method> methods;
    public final List<TensorInfo> state;
    private final long handle;
    /** The bytes that the runtime reads, which this keeps from being collected. */
    private ByteBuffer bytes;
    private int users = 1;
    private boolean closed;

    private Program(long handle, ByteBuffer bytes) {
        this.handle = handle;
        this.bytes = bytes;
        List<Method> found = new ArrayList<>();
        for (byte[] name = Native.methodName(handle, 0); name != null;
             name = Native.methodName(handle, found.size())) {
            found.add(new Method(handle, found.size(), Native.decode(name)));
        }
        methods = Collections.unmodifiableList(found);
        state = TensorInfo.list(handle, 0, Native.STATE);
    }

    public static Program open(String path) {
        return new Program(Native.openPath(Native.encode(path)), null);
    }

    /** Takes what remains of a direct buffer, which may not change while the program is open. */
    public static Program open(ByteBuffer bytes) {
        if (!bytes.isDirect()) {
            throw new IllegalArgumentException("the buffer must be direct");
        }
        ByteBuffer rest = bytes.slice();
        return new Program(Native.openMemory(rest), rest);
    }

    /**
     * Takes a part of a file, as an AssetFileDescriptor gives it. A length of 0 or less is all that
     * follows the offset. The descriptor may be closed at once.
     */
    public static Program open(int descriptor, long offset, long length) {
        return new Program(Native.openDescriptor(descriptor, offset, Math.max(length, 0)), null);
    }

    /** Null names "forward", or the only one. */
    public Method method(String name) {
        for (Method method : methods) {
            if (name == null ? methods.size() == 1 || method.name.equals("forward")
                             : method.name.equals(name)) {
                return method;
            }
        }
        throw new IllegalArgumentException(
            "there is no method " + (name == null ? "forward" : name) + " among " + methods);
    }

    /** With a thread for each fast core. */
    public RunContext createContext() {
        return createContext(0);
    }

    public synchronized RunContext createContext(int threads) {
        if (closed) {
            throw new IllegalStateException("the program is closed");
        }
        RunContext context = new RunContext(this, Native.createContext(handle, threads));
        users++;
        return context;
    }

    synchronized void release() {
        if (--users == 0) {
            Native.closeProgram(handle);
            bytes = null;
        }
    }

    /** Its memory goes once its contexts are closed too. */
    @Override
    public synchronized void close() {
        if (!closed) {
            closed = true;
            release();
        }
    }
}
