import java.awt.image.BufferedImage;
import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.nio.FloatBuffer;
import java.nio.channels.FileChannel;
import java.util.Locale;
import javax.imageio.ImageIO;
import tinsmith.StyleModel;

/** Usage: Stylize INPUT.png OUTPUT.png OUTPUT.f32. Prints the seconds that a call takes. */
public final class Stylize {
    public static void main(String[] arguments) throws IOException {
        BufferedImage input = ImageIO.read(new File(arguments[0]));
        int width = input.getWidth(), height = input.getHeight();
        FloatBuffer buffer = FloatBuffer.wrap(input.getRaster().getPixels(0, 0, width, height, (float[]) null));

        try (StyleModel model = new StyleModel()) {
            StyleModel.Tensor result = null;
            long start = 0;
            for (int call = 0; call < 2; call++) {
                start = System.nanoTime();
                result = model.runner().feed("img_placeholder", buffer).fetch("preds", 0).run().get(0);
            }
            System.out.printf(Locale.ROOT, "%.2f%n", (System.nanoTime() - start) / 1e9);
            ImageIO.write(picture(result), "png", new File(arguments[1]));
            try (FileChannel raw = new FileOutputStream(arguments[2]).getChannel()) {
                raw.write(result.bytes());
            }
        }
    }

    private static BufferedImage picture(StyleModel.Tensor result) {
        int height = result.shape()[1], width = result.shape()[2];
        float[] values = result.floats();
        for (int i = 0; i < values.length; i++) values[i] = Math.max(0, Math.min(255, Math.round(values[i])));
        BufferedImage picture = new BufferedImage(width, height, BufferedImage.TYPE_INT_RGB);
        picture.getRaster().setPixels(0, 0, width, height, values);
        return picture;
    }
}
