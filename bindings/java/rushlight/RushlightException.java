package rushlight;

/** A failure of the runtime. Its message names the cause. */
public final class RushlightException extends RuntimeException {
    private static final long serialVersionUID = 1;

    /** In the order of rush_code, from 1. */
    public enum Code {
        INVALID_ARGUMENT,
        INVALID_FILE,
        UNSUPPORTED,
        OUT_OF_MEMORY,
        SYSTEM,
        CANCELLED
    }

    public final Code code;

    RushlightException(int code, byte[] message) {
        super(Native.decode(message));
        this.code = Code.values()[code - 1];
    }
}
