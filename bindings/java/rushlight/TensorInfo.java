package rushlight;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;

/** What a program says of an input, an output or a state. */
public final class TensorInfo {
    public final String name;
    public final Dtype dtype;
    /** An input that the model changes in place. */
    public final boolean written;
    private final long[] words;

    private TensorInfo(String name, long[] words) {
        this.name = name;
        this.words = words;
        dtype = Dtype.values()[(int)words[0] - 1];
        written = words[Native.INFO_WORDS - 1] != 0;
    }

    static List<TensorInfo> list(long program, int method, int which) {
        List<TensorInfo> infos = new ArrayList<>();
        while (true) {
            long[] words = new long[Native.INFO_WORDS];
            byte[] name = Native.describe(program, method, which, infos.size(), words);
            if (name == null) {
                return Collections.unmodifiableList(infos);
            }
            infos.add(new TensorInfo(Native.decode(name), words));
        }
    }

    /** Equal to the largest on a fixed axis. */
    public long[] minShape() {
        return Arrays.copyOfRange(words, 2, 2 + (int)words[1]);
    }

    /** Long.MAX_VALUE stands for no bound. */
    public long[] maxShape() {
        return Arrays.copyOfRange(words, Native.TENSOR_WORDS, Native.TENSOR_WORDS + (int)words[1]);
    }

    @Override
    public String toString() {
        return name + ": " + dtype;
    }
}
