"""The report's charts, as SVG. Sides differ in shape and shade, so every chart is legible in greyscale print."""
