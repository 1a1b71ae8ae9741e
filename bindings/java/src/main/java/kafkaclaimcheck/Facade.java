package kafkaclaimcheck;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.stream.Stream;

/**
 * Presents a wrapper as one of Kafka's client interfaces. Those gain and lose methods between releases, so no class
 * could implement them for all. A method that the wrapper does not know goes to Kafka's own client.
 */
abstract class Facade implements InvocationHandler {
    private static final Object[] NO_ARGUMENTS = {};

    /** Handles a method of the client's interface. */
    abstract Object call(Method method, Object[] arguments) throws Throwable;

    @SuppressWarnings("unchecked")
    final <T> T as(Class<? super T> type) {
        return (T) Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, this);
    }

    @Override
    public final Object invoke(Object proxy, Method method, Object[] arguments) throws Throwable {
        if (method.getDeclaringClass() != Object.class) {
            return call(method, arguments == null ? NO_ARGUMENTS : arguments);
        }
        return method.getName().equals("equals") ? proxy == arguments[0] : forward(this, method, arguments);
    }

    static Object forward(Object target, Method method, Object... arguments) throws Throwable {
        try {
            return method.invoke(target, arguments);
        } catch (InvocationTargetException thrown) {
            throw thrown.getCause();
        }
    }

    /** Returns the argument of this type, or null if the overload has none. */
    @SuppressWarnings("unchecked")
    static <T> T argument(Object[] arguments, Class<? super T> type) {
        return (T) Stream.of(arguments).filter(type::isInstance).findFirst().orElse(null);
    }
}
