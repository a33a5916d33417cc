# jni.c finds these by name.
-keep class rushlight.Native { native <methods>; }
-keep class rushlight.RushlightException { <init>(int, byte[]); }
