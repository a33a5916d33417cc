import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import rushlight.Dtype;
import rushlight.Program;
import rushlight.RunContext;
import rushlight.RushlightException;
import rushlight.Tensor;

/** Takes the demo's model and pixels, a stateful model, and a part of a file with the first. */
public final class BindingTest {
    private static Tensor pixels;

    private BindingTest() {}

    private static ByteBuffer read(String path) throws Exception {
        byte[] bytes = Files.readAllBytes(Paths.get(path));
        return ByteBuffer.allocateDirect(bytes.length).put(bytes).flip();
    }

    private static void assertDigits(Tensor digits) {
        long[] found = new long[10];
        digits.data().asLongBuffer().get(found);
        assert Arrays.equals(found, new long[] {0, 1, 2, 3, 4, 5, 6, 7, 8, 9});
        assert digits.dtype == Dtype.INT64 && Arrays.equals(digits.shape(), new long[] {10});
    }

    private static void assertFails(Class<?> type, String words, Runnable action) {
        try {
            action.run();
        } catch (RuntimeException error) {
            assert type.isInstance(error) && error.getMessage().contains(words) : error;
            return;
        }
        throw new AssertionError("no failure with: " + words);
    }

    private static void contextOutlivesProgram(Program program) {
        RunContext context = program.createContext();
        program.close();
        System.gc();
        Tensor first = context.run(pixels)[0];
        context.run(Tensor.allocate(Dtype.UINT8, 10, 8, 8));
        context.close();
        context.close();
        context.cancel();
        assertDigits(first);
        assertFails(IllegalStateException.class, "closed", () -> context.run(pixels));
        assertFails(IllegalStateException.class, "closed", program::createContext);
    }

    private static void wrongCallsSayWhy(RunContext context) {
        Class<?> ours = RushlightException.class;
        Class<?> illegal = IllegalArgumentException.class;
        Tensor[] inputs = {pixels};
        ByteBuffer[] places = {ByteBuffer.allocateDirect(96), ByteBuffer.allocateDirect(39)};
        assertFails(ours, "\uD83D\uDD6F", () -> Program.open("\uD83D\uDD6F.rush"));
        assertFails(ours, "uint8", () -> context.run(Tensor.allocate(Dtype.FLOAT32, 1, 8, 8)));
        assertFails(ours, "input", () -> context.run());
        assertFails(illegal, "order", () -> context.run(null, inputs, places));
        places[0].order(ByteOrder.nativeOrder());
        places[1].order(ByteOrder.nativeOrder());
        assertFails(NullPointerException.class, "pixels", () -> context.run((Tensor)null));
        assertFails(ours, "confidence", () -> context.run(null, inputs, places));
        assertFails(illegal, "[forward[pixels: UINT8]", () -> context.run("other", inputs, null));
        assertFails(illegal, "needs 704", () -> new Tensor(pixels.data(), Dtype.UINT8, 11, 8, 8));
        assertFails(illegal, "Direct", () -> new Tensor(ByteBuffer.allocate(1), Dtype.UINT8));
        assertFails(illegal, "order", () -> new Tensor(ByteBuffer.allocateDirect(4), Dtype.INT32));
        places[1] = ByteBuffer.allocateDirect(40).order(ByteOrder.nativeOrder());
        assertDigits(context.run(null, inputs, places)[0]);
        assert places[0].getLong(72) == 9;
    }

    /** Each run adds 1 to the first row of the cache. */
    private static void stateLastsUntilReset(RunContext context) {
        Tensor row = Tensor.allocate(Dtype.INT64, 1);
        row.data().putLong(1);
        Tensor cache = context.readState("cache");
        cache.data().putFloat(5);
        context.writeState("cache", cache);
        Tensor x = Tensor.allocate(Dtype.FLOAT32, 1, 4);
        x.data().asFloatBuffer().put(new float[] {1, 2, 3, 4});
        context.run(x, row);
        assert context.readState("cache").data().getFloat() == 6;
        context.reset();
        assert context.readState("cache").data().getFloat() == 0;
    }

    /** On zeros, the model's loop never ends. */
    private static void anotherThreadCancels(RunContext context) {
        Tensor[] zeros = {Tensor.allocate(Dtype.FLOAT32, 1, 4), Tensor.allocate(Dtype.INT64, 1)};
        CompletableFuture<?> run = CompletableFuture.runAsync(() -> context.run(zeros));
        while (!run.isDone()) {
            context.cancel();
        }
        assertFails(CompletionException.class, "cancelled", run::join);
    }

    public static void main(String[] args) throws Exception {
        ByteBuffer file = read(args[1]);
        pixels = new Tensor(file.position(file.limit() - 640), Dtype.UINT8, 10, 8, 8);
        contextOutlivesProgram(Program.open(args[0]));
        contextOutlivesProgram(Program.open(read(args[0])));
        long[] part = Arrays.stream(args).skip(3).mapToLong(Long::parseLong).toArray();
        contextOutlivesProgram(Program.open((int)part[0], part[1], part[2]));
        try (Program program = Program.open(args[0]);
             RunContext context = program.createContext(2)) {
            assert program.method(null).inputs.get(0).name.equals("pixels");
            assert program.method("forward").inputs.get(0).maxShape()[2] == 8;
            wrongCallsSayWhy(context);
        }
        try (Program program = Program.open(args[2]);
             RunContext context = program.createContext()) {
            assert program.state.stream().anyMatch(info -> info.name.equals("cache"));
            stateLastsUntilReset(context);
            anotherThreadCancels(context);
        }
        System.out.println("passed");
    }
}
