package rushlight;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/** What jni.c implements. */
final class Native {
    static final int MAX_RANK = 12;
    static final int TENSOR_WORDS = 2 + MAX_RANK;
    static final int INFO_WORDS = TENSOR_WORDS + MAX_RANK + 1;
    static final int RUN = 0;
    static final int READ_STATE = 1;
    static final int WRITE_STATE = 2;
    static final int INPUTS = 0;
    static final int OUTPUTS = 1;
    static final int STATE = 2;

    static {
        System.loadLibrary("rushlight-jni");
    }

    private Native() {}

    static byte[] encode(String text) {
        if (text.indexOf(0) >= 0) {
            throw new IllegalArgumentException("a name or a path holds a NUL");
        }
        return (text + '\0').getBytes(StandardCharsets.UTF_8);
    }

    static String decode(byte[] bytes) {
        return new String(bytes, StandardCharsets.UTF_8);
    }

    static native long openPath(byte[] path);

    static native long openMemory(ByteBuffer bytes);

    static native long openDescriptor(int descriptor, long offset, long length);

    static native void closeProgram(long program);

    /** Null past the last. */
    static native byte[] methodName(long program, int index);

    /** Fills in the words of a tensor of one of the three lists, and gives its name or null. */
    static native byte[] describe(long program, int method, int list, int index, long[] words);

    static native long createContext(long program, int threads);

    static native void destroyContext(long context);

    static native void cancel(long context);

    static native void reset(long context);

    /**
     * The buffers are the inputs and then the outputs, which may be null. Each output is replaced
     * by a view of its result, which lasts until the next call.
     */
    static native void call(
        long context, int action, byte[] name, ByteBuffer[] buffers, long[] words, int inputs);
}
