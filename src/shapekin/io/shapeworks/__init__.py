"""Import and export of ShapeWorks projects: .xlsx, .swproj and legacy XML."""
